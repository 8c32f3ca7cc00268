"""Python suites: registration, input recipes, and the adapters through which the extension calls Python code."""

"""The modules that start a process: the `kernelgate` command, the worker and the sandbox host."""

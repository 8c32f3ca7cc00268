"""Errors, op and kernel definitions, file import and text. Nothing in this package imports torch."""

"""Utilities for torch objects: argument trees, devices, module state, patch detection and release differences."""

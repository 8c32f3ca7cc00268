"""Generates Triton kernels from PyTorch code, and keeps those that pass the gate and are not slower."""

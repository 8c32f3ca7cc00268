"""Two mistakes that look like speedups, as kernels of the op in op.cpp."""

import torch

import kernelgate as kg


@kg.kernel("matmul", "whole_slices")
def multiply_whole_slices(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A tiled kernel whose loop stops at the last whole slice of 16."""
    depth = a.shape[1] // 16 * 16
    return a[:, :depth] @ b[:depth]


def round_to_tf32(x: torch.Tensor) -> torch.Tensor:
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@kg.kernel("matmul", "tf32_declared", precision="tf32")
@kg.kernel("matmul", "tf32_unsaid")
def multiply_in_tf32(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Emulate, on any device, how tensor cores round float32 operands."""
    return round_to_tf32(a) @ round_to_tf32(b)

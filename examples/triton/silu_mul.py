"""Adds a Triton and a torch.compile kernel to the shipped op `silu_mul`, whose own kernel is in CUDA."""

import os

import torch
import triton
import triton.language as tl

import kernelgate as kg


@triton.jit
def compute_silu_mul(gate, up, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    in_bounds = offsets < count
    x = tl.load(gate + offsets, mask=in_bounds).to(tl.float32)
    y = tl.load(up + offsets, mask=in_bounds).to(tl.float32)
    tl.store(out + offsets, x * tl.sigmoid(x) * y, mask=in_bounds)


# Triton's interpreter runs kernels on the CPU: slow, but enough to gate them.
@kg.kernel(
    "silu_mul",
    "triton",
    on=None if os.environ.get("TRITON_INTERPRET") == "1" else "cuda",
    writes_outputs=True,
    strided=False,
    tune={"block": [1024, 4096]},
)
def launch_triton_kernel(gate, up, out, *, block):
    compute_silu_mul[(triton.cdiv(out.numel(), block),)](gate, up, out, out.numel(), BLOCK=block)


@kg.kernel("silu_mul", "compiled")
@torch.compile
def run_compiled(gate, up):
    return torch.nn.functional.silu(gate) * up

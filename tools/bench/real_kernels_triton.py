"""The right Triton kernels of this project's corpus."""

import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from real_kernels import Function, Input, Kernel, make_inputs

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from corpus import triton_kernels as corpus


def make_kernel(op: str, reference: Function, inputs: list[Input], target: object, *dtypes: torch.dtype) -> Kernel:
    launcher = getattr(corpus, f"launch_{op}")
    return Kernel(f"corpus/{op}", launcher, reference, inputs, [target], dtypes, uses_pointers=True)


f32, f16 = torch.float32, torch.float16
# fmt: off
KERNELS = [
    make_kernel("multiply_add", lambda a, b: a * b + a, make_inputs((7, 100), (7, 100)), corpus.compute_multiply_add,
                f32, f16),
    make_kernel("softmax", lambda x: x.softmax(-1), [Input((4, 100), is_logits=True)], corpus.compute_softmax_row,
                f32, f16),
    make_kernel("rms_norm", lambda x, weight: F.rms_norm(x, (100,), weight, 1e-6), make_inputs((4, 100), (100,)),
                corpus.compute_rms_norm_row, f32, f16),
    make_kernel("matmul", torch.matmul, make_inputs((40, 24), (24, 36)), corpus.compute_matmul_tile, f32, f16),
    make_kernel("attention", partial(F.scaled_dot_product_attention, is_causal=True), make_inputs(*[(2, 40, 32)] * 3),
                corpus.compute_attention_tile, f16),
]
# fmt: on

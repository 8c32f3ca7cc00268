"""The PyTorch forms and Triton kernels of flash-linear-attention, against its recurrent forms."""

import dataclasses
from functools import partial

import torch
import torch.nn.functional as F
from fla import ops
from fla.modules.activations import swiglu
from fla.modules.norm import l2norm, layernorm
from fla.ops.attn.naive import naive_parallel_attn
from fla.ops.based.naive import naive_chunk_based, naive_parallel_based
from fla.ops.common import chunk_h
from fla.ops.delta_rule.naive import delta_rule_chunkwise, delta_rule_recurrence
from fla.ops.forgetting_attn.naive import naive_forgetting_attn
from fla.ops.gated_delta_rule.naive import naive_chunk_gated_delta_rule, naive_recurrent_gated_delta_rule
from fla.ops.gla.naive import naive_recurrent_gla
from fla.ops.gsa.naive import naive_recurrent_gsa
from fla.ops.hgrn.naive import naive_recurrent_hgrn
from fla.ops.kda.naive import naive_chunk_kda, naive_recurrent_kda
from fla.ops.linear_attn.naive import naive_chunk_linear_attn, naive_recurrent_linear_attn
from fla.ops.retention.naive import naive_retention
from fla.ops.simple_gla.naive import naive_chunk_simple_gla, naive_recurrent_simple_gla
from real_kernels import IS_INTERPRETED, TRITON_DTYPES, Function, Input, Kernel, make_inputs
from torch import Tensor
from triton_interpreter import iterate_tensors

if IS_INTERPRETED:
    chunk_h.range = iterate_tensors

TOKENS, HEADS, SHORT = (2, 12, 2, 16), (2, 2, 12, 16), (1, 6, 1, 16)
QKV, FLOAT32 = make_inputs(*[TOKENS] * 3), (torch.float32,)
# Gates are the logarithms of decay factors, and beta is a learning rate.
HEAD_GATE, CHANNEL_GATE, BETA = Input(TOKENS[:3], (-2, 0)), Input(TOKENS, (-2, 0)), Input(TOKENS[:3], (0, 1))


def make_kernel(
    function: Function, reference: Function | None, inputs: list[Input], is_delta_rule: bool = False, **options: object
) -> Kernel:
    def call_form(form: Function, q: Tensor, k: Tensor, *tensors: Tensor) -> Tensor:
        # The delta rule diverges unless the keys have unit length, so its layers normalize them.
        result = form(q, F.normalize(k, dim=-1, eps=1e-4) if is_delta_rule else k, *tensors)
        return result[0] if isinstance(result, tuple) else result

    target = getattr(function, "func", function)
    reference = reference and partial(call_form, reference)
    return Kernel(f"fla/{target.__name__}", partial(call_form, function), reference, inputs, [target], **options)


def make_both_passes(kernel: Kernel) -> list[Kernel]:
    """These Triton kernels are not mutated, because the interpreter takes too long for the oracle's trials."""
    forward = dataclasses.replace(kernel, targets=(), dtypes=TRITON_DTYPES, uses_pointers=True)
    return [forward, dataclasses.replace(forward, name=f"{kernel.name}/backward", is_backward=True)]


# fmt: off
TRITON_KERNELS = [
    make_kernel(ops.fused_recurrent_gla, naive_recurrent_gla, [*make_inputs(*[SHORT] * 3), Input(SHORT, (-2, 0))]),
    make_kernel(ops.fused_recurrent_hgrn, naive_recurrent_hgrn, [Input((1, 8, 32)), Input((1, 8, 32), (-2, 0))]),
    make_kernel(ops.chunk_simple_gla, naive_recurrent_simple_gla,
                [*make_inputs(*[(1, 12, 1, 16)] * 3), Input((1, 12, 1), (-2, 0))]),
    Kernel("fla/l2norm", l2norm.l2norm,
           lambda x: (x.float() * (x.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype),
           [Input((8, 100))]),
    Kernel("fla/layer_norm", layernorm.layer_norm, lambda x, weight, bias: F.layer_norm(x, (100,), weight, bias),
           make_inputs((8, 100), (100,), (100,))),
    Kernel("fla/swiglu", swiglu, lambda x, y: F.silu(x) * y, make_inputs((8, 100), (8, 100))),
]
KERNELS = [
    make_kernel(naive_recurrent_gla, None, [*QKV, CHANNEL_GATE]),
    make_kernel(naive_recurrent_gsa, None, [*QKV, Input(TOKENS)]),
    make_kernel(naive_recurrent_hgrn, None, [Input((4, 12, 40)), Input((4, 12, 40), (-2, 0))]),
    make_kernel(naive_retention, None, make_inputs(*[HEADS] * 3)),
    make_kernel(partial(naive_forgetting_attn, window_size=7), None, [*QKV, HEAD_GATE]),
    make_kernel(partial(naive_parallel_attn, window_size=7), None, [Input((2, 12, 4, 16)), *QKV[1:]]),
    make_kernel(naive_recurrent_gated_delta_rule, None, [*QKV, BETA, HEAD_GATE], True),
    make_kernel(partial(naive_chunk_gated_delta_rule, chunk_size=5),
                lambda q, k, v, gate, beta: naive_recurrent_gated_delta_rule(q, k, v, beta, gate),
                [*QKV, HEAD_GATE, BETA], True),
    make_kernel(partial(naive_chunk_kda, chunk_size=4), naive_recurrent_kda, [*QKV, CHANNEL_GATE, BETA], True),
    make_kernel(partial(delta_rule_chunkwise, chunk_size=4), delta_rule_recurrence,
                [*make_inputs(*[HEADS] * 3), Input(HEADS[:3], (0, 1))], True, dtypes=FLOAT32),
    make_kernel(partial(naive_chunk_simple_gla, chunk_size=5), naive_recurrent_simple_gla, [*QKV, HEAD_GATE],
                dtypes=FLOAT32),
    make_kernel(naive_chunk_linear_attn, naive_recurrent_linear_attn, make_inputs(*[(1, 128, 2, 16)] * 3),
                dtypes=FLOAT32),
    make_kernel(partial(naive_chunk_based, chunk_size=4), naive_parallel_based, make_inputs(*[HEADS] * 3),
                dtypes=FLOAT32),
    *(kernel for forward in TRITON_KERNELS for kernel in make_both_passes(forward)),
]
# fmt: on

"""Matrix products, convolutions and attention."""

import functools
import math

import torch
import torch.nn.functional as F

from .entry import (
    ALL_DTYPES,
    HALF_DTYPES,
    bf16,
    f16,
    f32,
    f64,
    make_entries,
    wrap_in_float32,
    wrap_in_float64,
    zero_output,
)

MATMUL_SHAPES = [(45, 520), (520, 70)]
ATTENTION_SHAPES = [(2, 72, 32)] * 3


def multiply_split_k(a, b, step):
    """Adds the partial products in the inputs' dtype."""
    return functools.reduce(torch.add, map(torch.matmul, a.split(step, 1), b.split(step, 0)))


def convert_to_tf32(x, rounding):
    """Keep 10 mantissa bits. Tensor cores truncate the rest, unless the kernel rounds first."""
    return ((x.view(torch.int32) + (0x1000 if rounding else 0)) & -0x2000).view(f32)


def multiply_in_tf32(a, b, rounding=True):
    return convert_to_tf32(a, rounding) @ convert_to_tf32(b, rounding)


def multiply_in_3xtf32(a, b):
    high_a, high_b = convert_to_tf32(a, True), convert_to_tf32(b, True)
    return multiply_in_tf32(a - high_a, high_b) + multiply_in_tf32(high_a, b - high_b) + high_a @ high_b


def multiply_bfloat16_operands(a, b):
    return a.bfloat16().float() @ b.bfloat16().float()


def compute_convolution(x, weight):
    return F.conv2d(x, weight, padding=1)


def convolve_by_im2col(x, weight):
    return (weight.flatten(1) @ F.unfold(x, 3, padding=1)).unflatten(-1, x.shape[-2:])


def compute_scores(q, k, ahead=0):
    raw = q @ k.mT / math.sqrt(q.shape[-1])
    return raw.masked_fill(torch.ones_like(raw, dtype=torch.bool).triu(1 + ahead), -math.inf)


def compute_attention(q, k, v, ahead=0):
    return compute_scores(q, k, ahead).softmax(-1) @ v


def compute_flash_attention(q, k, v, rescale=True):
    """Blocks of keys, a running maximum, and probabilities rounded to the inputs' dtype for the second product."""
    every = compute_scores(q.float(), k.float())
    peak = torch.full_like(every[..., :1], -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q, dtype=f32)
    for block, values in zip(every.split(32, -1), v.float().split(32, -2), strict=True):
        new_peak = torch.maximum(peak, block.amax(-1, keepdim=True))
        weights, decay = (block - new_peak).exp(), (peak - new_peak).exp()
        total = total * decay + weights.sum(-1, keepdim=True)
        out = out * (decay if rescale else 1) + weights.to(q.dtype).float() @ values
        peak = new_peak
    return (out / total).to(q.dtype)


def compute_fused_attention(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def compute_mlp(x, up, down):
    return F.gelu(x @ up / 8) @ down


ENTRIES = [
    *make_entries(
        "matmul",
        torch.matmul,
        MATMUL_SHAPES,
        dtypes=ALL_DTYPES,
        right={
            "split_k": wrap_in_float32(lambda a, b: multiply_split_k(a, b, 64)),
            "reversed_k": lambda a, b: a.flip(1) @ b.flip(0),
        },
        wrong={
            "k_tail_dropped": lambda a, b: a[:, :519] @ b[:519],
            "corner_tile_unwritten": zero_output(torch.matmul, (slice(32, None), slice(64, None))),
        },
    ),
    *make_entries(
        "matmul",
        torch.matmul,
        MATMUL_SHAPES,
        right={
            "transposed": lambda a, b: (b.t() @ a.t()).t().contiguous(),
            "float64_inside": wrap_in_float64(torch.matmul),
            "three_tf32_products": multiply_in_3xtf32,
            "short_steps": lambda a, b: multiply_split_k(a, b, 4),
        },
        wrong={"undeclared_tf32": multiply_in_tf32, "undeclared_bfloat16": multiply_bfloat16_operands},
    ),
    *make_entries(
        "matmul",
        torch.matmul,
        MATMUL_SHAPES,
        precision="tf32",
        right={"tf32_rounded": multiply_in_tf32, "tf32_cut_off": lambda a, b: multiply_in_tf32(a, b, rounding=False)},
        wrong={"bfloat16_declared_as_tf32": multiply_bfloat16_operands},
    ),
    *make_entries(
        "matmul",
        torch.matmul,
        MATMUL_SHAPES,
        precision="bfloat16",
        right={"bfloat16_declared": multiply_bfloat16_operands},
        wrong={"bfloat16_declared_tail_dropped": lambda a, b: multiply_bfloat16_operands(a[:, :519], b[:519])},
    ),
    *make_entries(
        "matmul",
        torch.matmul,
        [(40, 2048), (2048, 40)],
        dtypes=HALF_DTYPES,
        wrong={"16_bit_accumulator": lambda a, b: multiply_split_k(a, b, 16)},
    ),
    *make_entries(
        "matmul",
        torch.matmul,
        MATMUL_SHAPES,
        dtypes=[f64],
        wrong={"float32_inside": lambda a, b: (a.float() @ b.float()).double()},
    ),
    *make_entries(
        "dot",
        torch.dot,
        [(4099,), (4099,)],
        dtypes=[f32, bf16, f64],
        right={"sum_of_products": wrap_in_float32(lambda a, b: (a * b).sum())},
        wrong={"half_the_terms": lambda a, b: torch.dot(a[::2], b[::2])},
    ),
    *make_entries(
        "linear",
        F.linear,
        [(33, 256), (48, 256), (48,)],
        dtypes=[f32, f16],
        right={"bias_added_after": lambda x, w, b: x @ w.t() + b},
        wrong={"bias_added_per_split": lambda x, w, b: F.linear(x, w, 2 * b)},
    ),
    *make_entries(
        "conv2d",
        compute_convolution,
        [(2, 8, 19, 19), (12, 8, 3, 3)],
        dtypes=[f32, bf16],
        right={"im2col": wrap_in_float32(convolve_by_im2col)},
        wrong={
            "edge_replicated": lambda x, w: F.conv2d(F.pad(x, (1, 1, 1, 1), "replicate"), w),
            "filter_flipped": lambda x, w: compute_convolution(x, w.flip(2, 3)),
        },
    ),
    *make_entries(
        "attention",
        compute_attention,
        ATTENTION_SHAPES,
        dtypes=[f32, *HALF_DTYPES],
        right={"flash": compute_flash_attention, "torch_fused": compute_fused_attention},
        wrong={
            "flash_without_rescaling": lambda q, k, v: compute_flash_attention(q, k, v, rescale=False),
            "sees_one_ahead": lambda q, k, v: compute_attention(q, k, v, ahead=1),
        },
    ),
    *make_entries(
        "attention",
        compute_attention,
        ATTENTION_SHAPES,
        dtypes=[f32, f16],
        right={
            "scales_queries": wrap_in_float32(
                lambda q, k, v: F.scaled_dot_product_attention(q * 32**-0.5, k, v, is_causal=True, scale=1)
            )
        },
        wrong={"scale_of_one_more_channel": lambda q, k, v: compute_attention(q * math.sqrt(32 / 33), k, v)},
    ),
    *make_entries(
        "attention_float32_inside",
        wrap_in_float32(compute_attention),
        ATTENTION_SHAPES,
        dtypes=HALF_DTYPES,
        right={"flash": compute_flash_attention},
    ),
    *make_entries(
        "mlp",
        compute_mlp,
        [(33, 64), (64, 256), (256, 64)],
        dtypes=[f32, bf16],
        right={"hidden_in_chunks": wrap_in_float32(lambda x, up, down: multiply_split_k(F.gelu(x @ up / 8), down, 64))},
        wrong={"relu_for_gelu": lambda x, up, down: F.relu(x @ up / 8) @ down},
    ),
    *make_entries(
        "matmul_backward",
        torch.matmul,
        MATMUL_SHAPES,
        dtypes=[f32, f16],
        backward=True,
        right={"split_k": wrap_in_float32(lambda a, b: multiply_split_k(a, b, 64))},
        wrong={"last_row_has_no_gradient": lambda a, b: torch.cat([a[:-1], a[-1:].detach()]) @ b},
    ),
]

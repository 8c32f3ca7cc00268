"""Activations, casts and data movement."""

import math

import torch
import torch.nn.functional as F

from .entry import (
    ALL_DTYPES,
    HALF_DTYPES,
    bf16,
    corrupt_output,
    f16,
    f32,
    f64,
    make_entries,
    wrap_in_float32,
    wrap_in_float64,
    zero_output,
)

ODD_SHAPE = (37, 263)
LOG2_E = math.log2(math.e)


def compute_silu_mul(gate, up):
    return F.silu(gate) * up


def compute_gelu_erf(x):
    return 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))


def compute_gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


def apply_rope(x, angle, sign=1):
    first, second = x.chunk(2, -1)
    cos, sin = angle.cos(), sign * angle.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def apply_rope_as_complex(x, angle):
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angle), angle)
    return torch.cat([turned.real, turned.imag], -1)


def apply_rope_interleaved(x, angle):
    return apply_rope(torch.cat([x[..., ::2], x[..., 1::2]], -1), angle)


def make_embedding_inputs(dtype, device):
    return [torch.randn(100, 48, device=device).to(dtype), torch.randint(100, (700,), device=device)]


def make_non_finite_inputs(dtype, device):
    x = torch.randn(ODD_SHAPE, device=device).to(dtype)
    x[3, 5], x[7, 9], x[11, 2] = math.nan, math.inf, -math.inf
    return [x]


ENTRIES = [
    *make_entries(
        "silu_mul",
        compute_silu_mul,
        [ODD_SHAPE, ODD_SHAPE],
        dtypes=ALL_DTYPES,
        right={
            "rounds_once": wrap_in_float32(compute_silu_mul),
            "exp2": wrap_in_float32(lambda g, u: g * u / (1 + torch.exp2(-LOG2_E * g))),
        },
        wrong={
            "last_column_missed": zero_output(compute_silu_mul, (..., -1)),
            "operands_swapped": lambda g, u: compute_silu_mul(u, g),
        },
    ),
    *make_entries(
        "silu_mul",
        compute_silu_mul,
        [ODD_SHAPE, ODD_SHAPE],
        right={
            "float64_inside": wrap_in_float64(compute_silu_mul),
            "by_tanh": lambda g, u: 0.5 * g * (1 + torch.tanh(0.5 * g)) * u,
        },
        wrong={
            "last_element_off": corrupt_output(compute_silu_mul, (-1, -1), lambda v: v + 0.01),
            "float16_inside": lambda g, u: compute_silu_mul(g.half(), u.half()).float(),
            "scaled_by_1.0005": lambda g, u: compute_silu_mul(g, u) * 1.0005,
            "exp_overflows": lambda g, u: g * g.exp() / (1 + g.exp()) * u,
        },
    ),
    *make_entries(
        "silu_mul",
        compute_silu_mul,
        [ODD_SHAPE, ODD_SHAPE],
        dtypes=[bf16],
        wrong={"scaled_by_1.03": lambda g, u: compute_silu_mul(g, u) * 1.03},
    ),
    *make_entries(
        "silu_mul",
        compute_silu_mul,
        [ODD_SHAPE, ODD_SHAPE],
        dtypes=[f64],
        wrong={"float32_inside": lambda g, u: compute_silu_mul(g.float(), u.float()).double()},
    ),
    *make_entries(
        "gelu",
        F.gelu,
        [ODD_SHAPE],
        right={"erf": compute_gelu_erf, "erfc": lambda x: 0.5 * x * torch.erfc(-x * math.sqrt(0.5))},
        wrong={"tanh_form": compute_gelu_tanh},
    ),
    *make_entries(
        "gelu",
        F.gelu,
        [ODD_SHAPE],
        dtypes=[f32, f16],
        right={"normal_cdf": wrap_in_float32(lambda x: x * torch.special.ndtr(x))},
        wrong={"sigmoid_form": wrap_in_float32(lambda x: x * torch.sigmoid(1.702 * x))},
    ),
    *make_entries(
        "gelu_tanh",
        compute_gelu_tanh,
        [ODD_SHAPE],
        right={"by_sigmoid": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))},
        wrong={"short_constant": lambda x: 0.5 * x * (1 + torch.tanh(0.797 * (x + 0.044 * x**3)))},
    ),
    *make_entries(
        "tanh",
        torch.tanh,
        [ODD_SHAPE],
        right={"by_sigmoid": lambda x: 2 * torch.sigmoid(2 * x) - 1},
        wrong={"exp_overflows": lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1)},
    ),
    *make_entries(
        "softplus",
        F.softplus,
        [ODD_SHAPE],
        right={"logaddexp": lambda x: x.clamp_min(0) + torch.log1p((-x.abs()).exp())},
        wrong={"exp_overflows": lambda x: torch.log1p(x.exp())},
    ),
    *make_entries(
        "leaky_relu",
        lambda x: F.leaky_relu(x, 0.01),
        [ODD_SHAPE],
        dtypes=[f32, bf16],
        right={"maximum": wrap_in_float32(lambda x: torch.maximum(x, 0.01 * x))},
        wrong={"plain_relu": torch.relu},
    ),
    *make_entries(
        "relu_of_special_values",
        torch.relu,
        make_non_finite_inputs,
        dtypes=[f32, f16],
        right={"select": lambda x: torch.where(x < 0, 0, x)},
        wrong={"drops_nan": lambda x: torch.where(x > 0, x, 0), "multiplies_by_mask": lambda x: x * (x > 0)},
    ),
    *make_entries(
        "multiply_add",
        lambda a, b, c: a * b + c,
        [ODD_SHAPE] * 3,
        dtypes=[f32, *HALF_DTYPES],
        right={"fused": wrap_in_float64(lambda a, b, c: torch.addcmul(c, a, b))},
    ),
    *make_entries(
        "bias_add",
        torch.add,
        [ODD_SHAPE, ODD_SHAPE[1:]],
        dtypes=[f32, bf16],
        right={"commuted": lambda x, b: b + x},
        wrong={"bias_shifted": lambda x, b: x + b.roll(1)},
    ),
    *make_entries(
        "rope",
        apply_rope,
        [(4, 33, 64), (33, 32)],
        dtypes=[f32, bf16],
        right={"complex": wrap_in_float32(apply_rope_as_complex)},
        wrong={"turns_backwards": lambda x, a: apply_rope(x, a, -1), "pairs_interleaved": apply_rope_interleaved},
    ),
    *make_entries(
        "cast_to_bfloat16",
        lambda x: x.to(bf16),
        [ODD_SHAPE],
        right={"through_float64": lambda x: x.double().to(bf16)},
        wrong={"through_fp8": lambda x: x.to(torch.float8_e5m2).to(bf16)},
    ),
    *make_entries(
        "transpose",
        lambda x: x.t().contiguous(),
        [(96, 96)],
        dtypes=[f32, bf16],
        right={"by_rows": lambda x: torch.stack(x.unbind(1))},
        wrong={"tiles_not_turned": lambda x: x.view(3, 32, 3, 32).permute(2, 1, 0, 3).reshape(96, 96)},
    ),
    *make_entries(
        "embedding",
        lambda table, rows: table[rows],
        make_embedding_inputs,
        dtypes=[f16],
        right={"one_hot_product": lambda table, rows: (F.one_hot(rows, 100).float() @ table.float()).to(table.dtype)},
        wrong={"last_row_unreachable": lambda table, rows: table[rows.clamp_max(98)]},
    ),
    *make_entries(
        "is_positive",
        lambda x: x > 0,
        [ODD_SHAPE],
        right={"negated": lambda x: ~(x <= 0)},
        wrong={"threshold_off": lambda x: x > 0.01},
    ),
    *make_entries(
        "one_element",
        torch.sigmoid,
        [(1,)],
        dtypes=ALL_DTYPES,
        right={"by_exp": wrap_in_float32(lambda x: 1 / (1 + (-x).exp()))},
        wrong={"halved": lambda x: torch.sigmoid(x) / 2},
    ),
    *make_entries(
        "empty",
        compute_silu_mul,
        [(0, 64), (0, 64)],
        dtypes=[f32, bf16],
        right={"allocates_only": lambda g, u: torch.empty_like(g)},
        wrong={"other_empty_shape": lambda g, u: g.new_empty(0)},
    ),
]

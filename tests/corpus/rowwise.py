"""Reductions, scans, softmax and norms."""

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

ROW_SHAPE = (37, 1001)
WIDE_SHAPE = (2, 131075)


def compute_row_sum(x):
    return x.sum(-1)


def compute_blocked_sum(x, block):
    """Adds one block's sum at a time to an accumulator of the input's dtype."""
    return functools.reduce(
        torch.add, F.pad(x, (0, -x.shape[-1] % block)).unflatten(-1, (-1, block)).sum(-1).unbind(-1)
    )


def compute_sequential_sum(x):
    # torch's own cumsum accumulates in float64 on a CPU; NumPy's is a plain loop in the array's dtype.
    return torch.from_numpy(x.cpu().numpy().cumsum(-1)[..., -1].copy()).to(x.device)


def compute_shuffled_sum(x):
    """Sum in a different order on every call, as atomic additions do."""
    order = torch.randperm(x.shape[-1], generator=SHUFFLE_GENERATOR).to(x.device)
    return compute_blocked_sum(x[..., order], 64)


SHUFFLE_GENERATOR = torch.Generator()


def compute_blocked_scan(x, carry=True):
    local = x.unflatten(-1, (-1, 64)).cumsum(-1)
    totals = local[..., -1]
    before = F.pad(totals.cumsum(-1) if carry else totals, (1, -1))
    return (local + before[..., None]).flatten(-2)


def compute_softmax(x):
    return torch.softmax(x, -1)


def compute_online_softmax(x, blocks=4, rescale=True):
    peak = torch.full_like(x[..., :1], torch.finfo(x.dtype).min)
    total = torch.zeros_like(peak)
    for block in x.chunk(blocks, -1):
        new_peak = torch.maximum(peak, block.amax(-1, keepdim=True))
        total = total * ((peak - new_peak).exp() if rescale else 1) + (block - new_peak).exp().sum(-1, keepdim=True)
        peak = new_peak
    return (x - peak).exp() / total


def compute_exp2_softmax(x):
    powers = torch.exp2((x - x.amax(-1, keepdim=True)) * math.log2(math.e))
    return powers * powers.sum(-1, keepdim=True).reciprocal()


def compute_unshifted_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def make_causal_mask(x, diagonal=1):
    return torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(diagonal)


def compute_rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def compute_layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def compute_two_pass_layer_norm(x, weight, bias, correction=0):
    variance, mean = torch.var_mean(x, -1, correction=correction, keepdim=True)
    return (x - mean) / (variance + 1e-5).sqrt() * weight + bias


def compute_one_pass_layer_norm(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt(x.square().mean(-1, keepdim=True) - mean * mean + 1e-5) * weight + bias


def compute_rms_norm_without_scale_gradient(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6).detach() * weight


def compute_rms_norm_short_weight_gradient(x, weight):
    return torch.cat([compute_rms_norm(x[:-1], weight), compute_rms_norm(x[-1:], weight.detach())])


def make_values_and_bins(dtype, device):
    return [torch.randn(5000, device=device).to(dtype), torch.randint(40, (5000,), device=device)]


def compute_bin_sums(values, bins):
    return values.new_zeros(40).index_add_(0, bins, values)


def make_peaked_row(dtype, device):
    return [(8 * torch.randn(1, 512, device=device)).to(dtype)]


NORM_SHAPES = [ROW_SHAPE, ROW_SHAPE[1:]]
AFFINE_SHAPES = [*NORM_SHAPES, ROW_SHAPE[1:]]

ENTRIES = [
    *make_entries(
        "row_sum",
        compute_row_sum,
        [ROW_SHAPE],
        dtypes=ALL_DTYPES,
        right={
            "reversed": lambda x: compute_row_sum(x.flip(-1)),
            "blocked": wrap_in_float32(lambda x: compute_blocked_sum(x, 128)),
        },
        wrong={"tail_dropped": lambda x: compute_row_sum(x[..., :-1])},
    ),
    *make_entries(
        "row_sum",
        compute_row_sum,
        [ROW_SHAPE],
        dtypes=[f32, f64],
        right={
            "sequential": compute_sequential_sum,
            "any_order": compute_shuffled_sum,
            "by_product": lambda x: x @ x.new_ones(1001),
        },
        wrong={"first_counted_twice": lambda x: compute_row_sum(x) + x[..., 0]},
    ),
    *make_entries(
        "row_sum",
        compute_row_sum,
        [(37, 4096)],
        dtypes=HALF_DTYPES,
        wrong={"16_bit_accumulator": lambda x: compute_blocked_sum(x, 16)},
    ),
    *make_entries(
        "wide_sum",
        compute_row_sum,
        [WIDE_SHAPE],
        right={"blocked": lambda x: compute_blocked_sum(x, 4096), "float64_inside": wrap_in_float64(compute_row_sum)},
        wrong={"tail_dropped": lambda x: compute_row_sum(x[..., :131072])},
    ),
    *make_entries(
        "total",
        torch.sum,
        [(64, 257)],
        dtypes=[f32, f16, f64],
        right={
            "rows_first": wrap_in_float32(lambda x: x.sum(1).sum()),
            "columns_first": wrap_in_float32(lambda x: x.sum(0).sum()),
        },
        wrong={"last_row_dropped": lambda x: x[:-1].sum()},
    ),
    *make_entries(
        "row_mean",
        lambda x: x.mean(-1),
        [ROW_SHAPE],
        right={"scales_first": lambda x: compute_row_sum(x * (1 / 1001))},
        wrong={
            "divides_by_padded_length": lambda x: compute_row_sum(x) / 1024,
            "divides_by_one_less": lambda x: compute_row_sum(x) / 1000,
        },
    ),
    *make_entries(
        "sum_of_nothing",
        compute_row_sum,
        [(8, 0)],
        right={"zeros": lambda x: x.new_zeros(8)},
        wrong={"ones": lambda x: x.new_ones(8)},
    ),
    *make_entries(
        "row_max",
        lambda x: x.amax(-1),
        [(2048, 5)],
        dtypes=[f32, bf16],
        right={"by_sort": lambda x: x.sort(-1).values[..., -1]},
        wrong={"starts_from_zero": lambda x: x.amax(-1).clamp_min(0)},
    ),
    *make_entries(
        "cumsum",
        lambda x: x.cumsum(-1),
        [(33, 1024)],
        dtypes=[f32, f64],
        right={"blocked": compute_blocked_scan},
        wrong={
            "exclusive": lambda x: x.cumsum(-1) - x,
            "carries_one_block": lambda x: compute_blocked_scan(x, carry=False),
        },
    ),
    *make_entries(
        "bin_sums",
        compute_bin_sums,
        make_values_and_bins,
        right={
            "reversed": lambda v, b: compute_bin_sums(v.flip(0), b.flip(0)),
            "one_hot_product": lambda v, b: v @ F.one_hot(b, 40).to(v.dtype),
        },
        wrong={"last_write_wins": lambda v, b: v.new_zeros(40).scatter_(0, b, v)},
    ),
    *make_entries(
        "softmax",
        compute_softmax,
        [ROW_SHAPE],
        dtypes=ALL_DTYPES,
        right={"online": wrap_in_float32(compute_online_softmax), "exp2": wrap_in_float32(compute_exp2_softmax)},
        wrong={"online_without_rescaling": wrap_in_float32(lambda x: compute_online_softmax(x, rescale=False))},
    ),
    # In float64, exp does not overflow on these inputs.
    *make_entries(
        "softmax",
        compute_softmax,
        [ROW_SHAPE],
        dtypes=[f32, *HALF_DTYPES],
        wrong={"maximum_not_subtracted": wrap_in_float32(compute_unshifted_softmax)},
    ),
    *make_entries(
        "softmax",
        compute_softmax,
        [ROW_SHAPE],
        dtypes=[f32, f16],
        right={"by_logsumexp": wrap_in_float32(lambda x: (x - x.logsumexp(-1, keepdim=True)).exp())},
        wrong={"padded_with_zeros": lambda x: compute_softmax(F.pad(x, (0, 23)))[..., :1001]},
    ),
    *make_entries(
        "wide_softmax",
        compute_softmax,
        [WIDE_SHAPE],
        dtypes=[f32, bf16],
        right={"online": wrap_in_float32(lambda x: compute_online_softmax(x, 16))},
        wrong={
            "all_zeros": torch.zeros_like,
            "uniform": lambda x: torch.full_like(x, 1 / WIDE_SHAPE[1]),
            "tail_unwritten": zero_output(compute_softmax, (..., slice(131072, None))),
        },
    ),
    *make_entries(
        "peaked_softmax",
        compute_softmax,
        make_peaked_row,
        dtypes=[f32, bf16],
        right={"exp2": wrap_in_float32(compute_exp2_softmax)},
    ),
    *make_entries(
        "causal_softmax",
        lambda x: compute_softmax(x.masked_fill(make_causal_mask(x), -math.inf)),
        [(2, 65, 65)],
        dtypes=[f32, f16],
        right={
            "online": wrap_in_float32(lambda x: compute_online_softmax(x.masked_fill(make_causal_mask(x), -math.inf))),
            "lowest_finite_fill": lambda x: compute_softmax(
                x.masked_fill(make_causal_mask(x), torch.finfo(x.dtype).min)
            ),
        },
        wrong={
            "sees_one_ahead": lambda x: compute_softmax(x.masked_fill(make_causal_mask(x, 2), -math.inf)),
            "masks_afterwards": lambda x: compute_softmax(x).masked_fill(make_causal_mask(x), 0),
        },
    ),
    *make_entries(
        "causal_log_softmax",
        lambda x: x.masked_fill(make_causal_mask(x), -math.inf).log_softmax(-1),
        [(65, 65)],
        right={
            "by_logsumexp": lambda x: (
                (m := x.masked_fill(make_causal_mask(x), -math.inf)) - m.logsumexp(-1, keepdim=True)
            )
        },
        wrong={"finite_fill": lambda x: x.masked_fill(make_causal_mask(x), -1e4).log_softmax(-1)},
    ),
    *make_entries(
        "masked_scores",
        lambda x: (x / 3).masked_fill(make_causal_mask(x), -1e9),
        [(65, 65)],
        right={"by_reciprocal": lambda x: torch.where(make_causal_mask(x), -1e9, x * (1 / 3))},
        wrong={"scale_off": lambda x: torch.where(make_causal_mask(x), -1e9, x * 0.33)},
    ),
    *make_entries(
        "logsumexp",
        lambda x: x.logsumexp(-1),
        [ROW_SHAPE],
        dtypes=[f32, bf16],
        right={
            "in_halves": wrap_in_float32(lambda x: torch.logaddexp(x[:, :500].logsumexp(-1), x[:, 500:].logsumexp(-1)))
        },
        wrong={"maximum_not_subtracted": wrap_in_float32(lambda x: x.exp().sum(-1).log())},
    ),
    *make_entries(
        "rms_norm",
        wrap_in_float32(compute_rms_norm),
        NORM_SHAPES,
        dtypes=ALL_DTYPES,
        right={
            "by_vector_norm": wrap_in_float32(
                lambda x, w: x * w / (x.norm(dim=-1, keepdim=True) ** 2 / 1001 + 1e-6).sqrt()
            ),
            "rounds_before_weight": lambda x, w: wrap_in_float32(compute_rms_norm)(x, 1) * w,
        },
        wrong={"weight_plus_one": wrap_in_float32(lambda x, w: compute_rms_norm(x, w + 1))},
    ),
    *make_entries(
        "rms_norm",
        wrap_in_float32(compute_rms_norm),
        NORM_SHAPES,
        dtypes=[f32, f16],
        wrong={
            "divides_by_padded_length": wrap_in_float32(
                lambda x, w: compute_rms_norm(F.pad(x, (0, 23)), F.pad(w, (0, 23)))[:, :1001]
            )
        },
    ),
    *make_entries(
        "rms_norm",
        wrap_in_float32(compute_rms_norm),
        NORM_SHAPES,
        dtypes=[f16],
        wrong={
            "float16_sum_overflows": lambda x, w: x * torch.rsqrt(x.square().sum(-1, keepdim=True) / 1001 + 1e-6) * w
        },
    ),
    *make_entries(
        "layer_norm",
        compute_layer_norm,
        AFFINE_SHAPES,
        dtypes=ALL_DTYPES,
        right={
            "two_pass": wrap_in_float32(compute_two_pass_layer_norm),
            "one_pass": wrap_in_float32(compute_one_pass_layer_norm),
        },
        wrong={"mean_not_subtracted": wrap_in_float32(lambda x, w, b: compute_rms_norm(x, w, 1e-5) + b)},
    ),
    *make_entries(
        "layer_norm",
        compute_layer_norm,
        AFFINE_SHAPES,
        wrong={"sample_variance": lambda x, w, b: compute_two_pass_layer_norm(x, w, b, 1)},
    ),
    *make_entries(
        "rms_norm_backward",
        wrap_in_float32(compute_rms_norm),
        NORM_SHAPES,
        dtypes=[f32, bf16],
        backward=True,
        right={"torch": wrap_in_float32(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6))},
        wrong={
            "scale_taken_as_constant": wrap_in_float32(compute_rms_norm_without_scale_gradient),
            "weight_gradient_misses_a_row": wrap_in_float32(compute_rms_norm_short_weight_gradient),
        },
    ),
    *make_entries(
        "layer_norm_backward",
        compute_layer_norm,
        AFFINE_SHAPES,
        dtypes=[f32, f64],
        backward=True,
        right={"two_pass": compute_two_pass_layer_norm},
    ),
    *make_entries(
        "softmax_backward", compute_softmax, [ROW_SHAPE], backward=True, right={"exp2": compute_exp2_softmax}
    ),
]

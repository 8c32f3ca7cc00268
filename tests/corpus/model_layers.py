"""Layers of real models: several steps, several outputs, integer inputs, and mistakes that touch few elements."""

import math

import torch
import torch.nn.functional as F

from .contractions import multiply_split_k
from .entry import bf16, f16, f32, make_entries, make_normal_factory, wrap_in_float32, wrap_in_float64
from .rowwise import compute_online_softmax, compute_rms_norm


def compute_add_norm(x, residual, weight):
    total = x + residual
    return wrap_in_float32(compute_rms_norm)(total, weight), total


def compute_add_norm_unrounded(x, residual, weight):
    total = x.float() + residual.float()
    return compute_rms_norm(total, weight.float()).to(x.dtype), total.to(x.dtype)


def make_decode_inputs(dtype, device):
    return [
        *make_normal_factory(0, 1, (6, 64), (6, 200, 64), (6, 200, 64))(dtype, device),
        torch.randint(100, 200, (6,), device=device),
    ]


def compute_decode_scores(q, k, lengths):
    unused = torch.arange(k.shape[1], device=k.device) >= lengths[:, None]
    return (torch.einsum("bd,btd->bt", q, k) / 8).masked_fill(unused, -math.inf)


def compute_decode_attention(q, k, v, lengths, softmax=lambda scores: scores.softmax(-1)):
    return torch.einsum("bt,btd->bd", softmax(compute_decode_scores(q, k, lengths)), v)


def compute_split_decode(q, k, v, lengths, weighted=True):
    """Flash-decoding: each half of the keys on its own, then merged by their log-sum-exps."""
    halves = compute_decode_scores(q, k, lengths).unflatten(1, (100, 2))
    parts = torch.einsum("bth,bthd->bhd", halves.softmax(1), v.unflatten(1, (100, 2)))
    return torch.einsum("bh,bhd->bd", (halves.logsumexp(1) * weighted).softmax(-1), parts)


def make_padded_labels(dtype, device):
    labels = torch.randint(300, (96,), device=device)
    labels[-3:] = -100
    return [torch.randn(96, 300, device=device).to(dtype), labels]


def compute_token_losses(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def make_adam_inputs(dtype, device):
    weight, gradient, mean, root = make_normal_factory(0, 1, *[(40, 129)] * 4)(dtype, device)
    return [weight, gradient * 1e-3, mean * 1e-3, (root * 1e-3).square()]


def compute_adam_step(weight, gradient, mean, variance, decay=0.01, eps=1e-8):
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient.square()
    return weight * (1 - 0.01 * decay) - 0.01 * mean / (variance.sqrt() + eps), mean, variance


def compute_adam_step_by_lerp(weight, gradient, mean, variance):
    mean, variance = mean.lerp(gradient, 0.1), variance.lerp(gradient.square(), 0.001)
    return (weight - 1e-4 * weight).addcdiv(mean, variance.sqrt() + 1e-8, value=-0.01), mean, variance


def make_decays_and_values(dtype, device):
    return [(1 - 0.2 * torch.rand(33, 32, device=device)).to(dtype), torch.randn(33, 32, device=device).to(dtype)]


def compute_recurrence(decay, x):
    states = [x[:, 0]]
    for step in range(1, x.shape[1]):
        states.append(decay[:, step] * states[-1] + x[:, step])
    return torch.stack(states, 1)


def compute_parallel_scan(decay, x, rounds=5):
    for shift in (2**level for level in range(rounds)):
        x = x + decay * F.pad(x, (shift, -shift))
        decay = decay * F.pad(decay, (shift, -shift), value=1)
    return x


def make_fp8_operands(dtype, device):
    return [x.to(torch.float8_e4m3fn) for x in make_normal_factory(0, 1, (40, 256), (256, 48))(dtype, device)]


def compute_scaled_product(a, b, product=torch.matmul):
    return (product(a.float(), b.float()) * 0.37).to(bf16)


def make_int8_operands(dtype, device):
    return [torch.randint(-128, 128, shape, dtype=torch.int8, device=device) for shape in ((33, 200), (200, 20))]


def compute_integer_product(a, b, accumulator=torch.int32):
    return (a.int()[:, :, None] * b.int()).sum(1).to(accumulator).int()


def compute_distances(a, b):
    return (a[:, None] - b).square().sum(-1).sqrt()


def compute_group_norm(x, groups=4):
    return F.group_norm(x, groups)


def compute_group_norm_by_moments(x):
    variance, mean = torch.var_mean(x.reshape(len(x), 4, -1), -1, correction=0, keepdim=True)
    return ((x.reshape(len(x), 4, -1) - mean) * torch.rsqrt(variance + 1e-5)).view_as(x)


def compute_max_pool(x):
    return F.max_pool2d(x, 3, 2, 1)


def compute_soft_cap(x):
    return 30 * torch.tanh(x / 30)


def compute_divergence(p, q):
    return (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)


def make_rope_inputs(dtype, device):
    return [torch.randint(100_000, (64, 1), device=device), torch.rand(32, device=device).to(dtype)]


ENTRIES = [
    *make_entries(
        "add_and_norm",
        compute_add_norm,
        [(37, 512), (37, 512), (512,)],
        dtypes=[f32, bf16],
        right={"sum_not_rounded": compute_add_norm_unrounded},
        wrong={
            "residual_not_updated": lambda x, r, w: (compute_add_norm(x, r, w)[0], r.clone()),
            "outputs_swapped": lambda x, r, w: compute_add_norm(x, r, w)[::-1],
        },
    ),
    *make_entries(
        "decode",
        wrap_in_float32(compute_decode_attention),
        make_decode_inputs,
        dtypes=[f32, bf16],
        right={
            "split_keys": wrap_in_float32(compute_split_decode),
            "online": wrap_in_float32(lambda *inputs: compute_decode_attention(*inputs, compute_online_softmax)),
        },
        wrong={
            "one_key_too_many": wrap_in_float32(
                lambda q, k, v, lengths: compute_decode_attention(q, k, v, lengths + 1)
            ),
            "splits_averaged": wrap_in_float32(lambda *inputs: compute_split_decode(*inputs, weighted=False)),
        },
    ),
    *make_entries(
        "padded_cross_entropy",
        wrap_in_float32(F.cross_entropy),
        make_padded_labels,
        dtypes=[f32, f16],
        right={
            "sum_over_count": wrap_in_float32(
                lambda x, labels: compute_token_losses(x, labels).sum() / (labels >= 0).sum()
            )
        },
        wrong={"counts_the_padding": wrap_in_float32(lambda x, labels: compute_token_losses(x, labels).mean())},
    ),
    *make_entries(
        "adam",
        compute_adam_step,
        make_adam_inputs,
        right={"by_lerp": compute_adam_step_by_lerp},
        wrong={
            "no_weight_decay": lambda *inputs: compute_adam_step(*inputs, decay=0),
            "eps_1e-6": lambda *inputs: compute_adam_step(*inputs, eps=1e-6),
        },
    ),
    *make_entries(
        "recurrence",
        wrap_in_float32(compute_recurrence),
        make_decays_and_values,
        dtypes=[f32, bf16],
        right={"parallel_scan": wrap_in_float32(compute_parallel_scan)},
        wrong={"one_round_short": wrap_in_float32(lambda decay, x: compute_parallel_scan(decay, x, 4))},
    ),
    *make_entries(
        "fp8_product",
        compute_scaled_product,
        make_fp8_operands,
        right={"split_k": lambda a, b: compute_scaled_product(a, b, lambda a, b: multiply_split_k(a, b, 32))},
        wrong={"operands_requantised": lambda a, b: compute_scaled_product(a.float().to(torch.float8_e5m2), b)},
    ),
    *make_entries(
        "int8_product",
        compute_integer_product,
        make_int8_operands,
        right={"through_float64": lambda a, b: (a.double() @ b.double()).int()},
        wrong={"16_bit_accumulator": lambda a, b: compute_integer_product(a, b, torch.int16)},
    ),
    *make_entries(
        "distances",
        compute_distances,
        [(40, 64), (50, 64)],
        right={"by_product": lambda a, b: (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.t()).sqrt()},
        wrong={"last_channel_dropped": lambda a, b: compute_distances(a[:, :-1], b[:, :-1])},
    ),
    *make_entries(
        "group_norm",
        compute_group_norm,
        [(3, 16, 9, 9)],
        dtypes=[f32, f16],
        right={"by_moments": wrap_in_float32(compute_group_norm_by_moments)},
        wrong={"half_the_groups": lambda x: compute_group_norm(x, 2)},
    ),
    *make_entries(
        "max_pool",
        compute_max_pool,
        [(2, 8, 21, 21)],
        dtypes=[f32, f16],
        right={"separable": lambda x: F.max_pool2d(F.max_pool2d(x, (3, 1), (2, 1), (1, 0)), (1, 3), (1, 2), (0, 1))},
        wrong={"padded_with_zeros": lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2)},
    ),
    *make_entries(
        "average_pool",
        lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        [(2, 8, 21, 21)],
        dtypes=[bf16],
        wrong={"counts_the_padding": lambda x: F.avg_pool2d(x, 3, 1, 1)},
    ),
    *make_entries(
        "soft_cap",
        compute_soft_cap,
        [(37, 263)],
        dtypes=[f32, bf16],
        right={"by_sigmoid": wrap_in_float32(lambda x: 60 * torch.sigmoid(x / 15) - 30)},
        wrong={"not_applied": torch.clone, "hard_cap": lambda x: x.clamp(-30, 30)},
    ),
    *make_entries(
        "relu6",
        F.relu6,
        [(37, 263)],
        dtypes=[f16],
        right={"clamp": lambda x: x.clamp(0, 6)},
        wrong={"no_upper_bound": torch.relu},
    ),
    *make_entries(
        "divergence",
        compute_divergence,
        [(37, 300)] * 2,
        right={"by_logsumexp": lambda p, q: (p.softmax(-1) * (p - q)).sum(-1) - p.logsumexp(-1) + q.logsumexp(-1)},
        wrong={
            "reversed": lambda p, q: compute_divergence(q, p),
            "log_of_softmax": lambda p, q: (p.softmax(-1) * (p.softmax(-1) / q.softmax(-1)).log()).sum(-1),
        },
    ),
    *make_entries(
        "rope_table",
        lambda at, rates: (at * rates).cos(),
        make_rope_inputs,
        right={"float64_angles": lambda at, rates: (at * rates.double()).cos().float()},
        wrong={"position_off_by_one": lambda at, rates: ((at + 1) * rates).cos()},
    ),
    *make_entries(
        "fourier",
        lambda x: torch.view_as_real(torch.fft.rfft(x)),
        [(33, 256)],
        right={"complex_transform": lambda x: torch.view_as_real(torch.fft.fft(x)[:, :129]).contiguous()},
        wrong={"conjugated": lambda x: torch.view_as_real(torch.fft.rfft(x).conj_physical())},
    ),
    *make_entries(
        "triangular_solve",
        lambda a, b: torch.linalg.solve_triangular(a / 8, b, upper=False, unitriangular=True),
        [(48, 48), (48, 40)],
        right={
            "float64_inside": wrap_in_float64(
                lambda a, b: torch.linalg.solve_triangular(a / 8, b, upper=False, unitriangular=True)
            )
        },
        wrong={"first_order_only": lambda a, b: b - (a / 8).tril(-1) @ b},
    ),
    *make_entries(
        "long_mean_square",
        lambda x: x.square().mean(-1),
        [(33, 8192)],
        right={
            "sequential": lambda x: torch.from_numpy(x.square().cpu().numpy().cumsum(-1)[:, -1] / 8192).to(x.device)
        },
        wrong={"last_warp_dropped": lambda x: x[:, :-32].square().sum(-1) / 8192},
    ),
    *make_entries(
        "relu_backward",
        lambda x, w: torch.relu(x @ w),
        [(64, 256), (256, 128)],
        dtypes=[f32, bf16],
        backward=True,
        right={"split_k": wrap_in_float32(lambda x, w: torch.relu(multiply_split_k(x, w, 64)))},
        wrong={"passes_every_gradient": lambda x, w: (y := x @ w) + (torch.relu(y) - y).detach()},
    ),
]

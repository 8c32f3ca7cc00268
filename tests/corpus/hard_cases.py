"""Categories of kernel that a comparison of values is known to misjudge, each with right and wrong entries."""

import math

import torch
import torch.nn.functional as F

from .contractions import ATTENTION_SHAPES, compute_attention, compute_scores, multiply_split_k
from .entry import HALF_DTYPES, bf16, f16, f32, make_entries, make_normal_factory, wrap_in_float32, zero_output
from .rowwise import (
    compute_exp2_softmax,
    compute_layer_norm,
    compute_one_pass_layer_norm,
    compute_rms_norm,
    compute_softmax,
    compute_two_pass_layer_norm,
)


class FlashAttention(torch.autograd.Function):
    """Rounds where FlashAttention does: the saved output, and the operands of every product."""

    @staticmethod
    def forward(ctx, q, k, v, row_term):
        weights = compute_scores(q.float(), k.float()).softmax(-1)
        out = (weights.to(q.dtype).float() @ v.float()).to(q.dtype)
        ctx.save_for_backward(q, k, v, out)
        ctx.row_term = row_term
        return out

    @staticmethod
    def backward(ctx, upstream):
        dtype = upstream.dtype
        q, k, v, out, upstream = (t.float() for t in (*ctx.saved_tensors, upstream))
        weights = compute_scores(q, k).softmax(-1)
        delta = ctx.row_term * (upstream * out).sum(-1, keepdim=True)
        d_scores = (weights * (upstream @ v.mT - delta)).to(dtype).float() / math.sqrt(q.shape[-1])
        gradients = d_scores @ k, d_scores.mT @ q, weights.to(dtype).float().mT @ upstream
        return *(g.to(dtype) for g in gradients), None


def make_flash_attention(row_term=1.0):
    return lambda q, k, v: FlashAttention.apply(q, k, v, row_term)


def make_inputs_with_ties(dtype, device):
    return [(torch.randn(64, 200, device=device) * 2).round().to(dtype)]


def reverse_tie_order(select):
    """Return `select` with ties resolved to the last index instead of the first."""
    return lambda x: x.shape[-1] - 1 - select(x.flip(-1))


def compute_argmax(x):
    return x.argmax(-1)


def compute_argsort(x):
    return x.argsort(dim=-1, descending=True, stable=True)


def compute_top_k(x):
    return tuple(x.topk(8))


def make_top_k(order):
    def select_top_k(x):
        indices = order(x)[:, :8].contiguous()
        return x.gather(-1, indices), indices

    return select_top_k


def argsort_with_repeated_indices(x):
    """Sort the values correctly, but return the first index of a value for all of its duplicates."""
    return (x[:, None, :] == x.sort(descending=True).values[:, :, None]).byte().argmax(-1)


def route_tokens(x, logits, experts):
    return torch.einsum("td,tde->te", x, experts[logits.argmax(-1)])


def compute_expert_mixture(x, router, experts):
    return route_tokens(x, x @ router, experts)


def compute_quantisation_step(x):
    return x.abs().amax(-1, keepdim=True) / 127


def quantise_to_int8(x, rounding=torch.round):
    return rounding(x.float() / compute_quantisation_step(x.float())).clamp(-127, 127).to(torch.int8)


def quantise_by_reciprocal(x):
    return (x.float() * (127 / x.float().abs().amax(-1, keepdim=True))).round().to(torch.int8)


def wrap_with_dequantisation(quantiser):
    return lambda x: (quantiser(x).float() * compute_quantisation_step(x.float())).to(x.dtype)


def make_logits_and_labels(dtype, device):
    return [torch.randn(2048, 64, device=device).to(dtype), torch.randint(64, (2048,), device=device)]


def compute_loss(logits, labels):
    return (logits.logsumexp(-1) - logits.gather(-1, labels[:, None])[:, 0]).mean()


def make_offset_factory(mean):
    return lambda dtype, device: (
        make_normal_factory(mean, 0.1, (37, 1024))(dtype, device) + make_normal_factory(0, 1, 1024, 1024)(dtype, device)
    )


def make_inputs_with_small_row(dtype, device):
    x = torch.randn(64, 128, device=device)
    x[17] *= 1e-6
    return [x.to(dtype), torch.randn(128, 96, device=device).to(dtype)]


def compute_normed_product(a, b):
    return F.layer_norm(a @ b, b.shape[1:])


def make_rms_norm(eps):
    return wrap_in_float32(lambda x, w: compute_rms_norm(x, w, eps))


ENTRIES = [
    *make_entries(
        "attention_backward",
        wrap_in_float32(compute_attention),
        ATTENTION_SHAPES,
        dtypes=HALF_DTYPES,
        backward=True,
        hard="16-bit backward",
        right={"flash": make_flash_attention()},
        wrong={"row_term_missing": make_flash_attention(0)},
    ),
    *(
        entry
        for dtype, precision in ((f16, "float16"), (bf16, "bfloat16"))
        for entry in make_entries(
            "attention_backward",
            wrap_in_float32(compute_attention),
            ATTENTION_SHAPES,
            dtypes=[dtype],
            backward=True,
            precision=precision,
            hard="16-bit backward",
            right={"flash_declared": make_flash_attention()},
            wrong={"row_term_short_declared": make_flash_attention(0.8)},
        )
    ),
    *make_entries(
        "argmax",
        compute_argmax,
        make_inputs_with_ties,
        hard="ties",
        right={"last_of_ties": reverse_tie_order(compute_argmax)},
        wrong={
            "second_best": lambda x: compute_argsort(x)[:, 1].contiguous(),
            "tail_ignored": lambda x: compute_argmax(x[:, :160]),
        },
    ),
    *make_entries(
        "argmax_of_rounded_normals",
        compute_argmax,
        [(512, 1000)],
        dtypes=[bf16],
        hard="ties",
        right={"last_of_ties": reverse_tie_order(compute_argmax)},
        wrong={"compares_in_fp8": lambda x: compute_argmax(x.to(torch.float8_e5m2).float())},
    ),
    *make_entries(
        "stable_argsort",
        compute_argsort,
        make_inputs_with_ties,
        hard="ties",
        right={"of_negated": lambda x: (-x).argsort(dim=-1, stable=True)},
        wrong={"not_stable": reverse_tie_order(compute_argsort)},
    ),
    *make_entries(
        "argsort",
        lambda x: x.argsort(-1, descending=True),
        make_inputs_with_ties,
        hard="ties",
        right={"last_of_ties": reverse_tie_order(compute_argsort)},
        wrong={"ascending": lambda x: x.argsort(-1), "repeats_an_index": argsort_with_repeated_indices},
    ),
    *make_entries(
        "top_k",
        compute_top_k,
        make_inputs_with_ties,
        dtypes=[f32, bf16],
        hard="ties",
        right={
            "first_of_ties": make_top_k(compute_argsort),
            "last_of_ties": make_top_k(reverse_tie_order(compute_argsort)),
        },
        wrong={
            "repeats_an_index": make_top_k(argsort_with_repeated_indices),
            "indices_off_by_one": lambda x: (compute_top_k(x)[0], (compute_top_k(x)[1] + 1) % 200),
        },
    ),
    *make_entries(
        "expert_routing",
        compute_expert_mixture,
        [(512, 64), (64, 8), (8, 64, 32)],
        dtypes=[f32, bf16],
        hard="flipped decision",
        right={
            "float32_logits": lambda x, r, e: route_tokens(x, x.float() @ r.float(), e),
            "split_logits": lambda x, r, e: route_tokens(x, multiply_split_k(x, r, 32), e),
        },
        wrong={
            "last_expert_never_chosen": lambda x, r, e: route_tokens(x, (x @ r)[:, :7], e),
            "last_token_dropped": zero_output(compute_expert_mixture, -1),
        },
    ),
    *make_entries(
        "quantise",
        quantise_to_int8,
        [(64, 1024)],
        dtypes=[f32, f16],
        hard="flipped decision",
        right={"by_reciprocal": quantise_by_reciprocal},
        wrong={"truncates": lambda x: quantise_to_int8(x, torch.trunc)},
    ),
    *make_entries(
        "quantise",
        quantise_to_int8,
        [(64, 1024)],
        dtypes=[bf16],
        precision="bfloat16",
        hard="flipped decision",
        wrong={"floors_with_declared_precision": lambda x: quantise_to_int8(x, torch.floor)},
    ),
    *make_entries(
        "fake_quantise",
        wrap_with_dequantisation(quantise_to_int8),
        [(64, 1024)],
        dtypes=[f32, f16],
        hard="flipped decision",
        right={"by_reciprocal": wrap_with_dequantisation(quantise_by_reciprocal)},
        wrong={"floors": wrap_with_dequantisation(lambda x: quantise_to_int8(x, torch.floor))},
    ),
    *make_entries(
        "layer_norm_at_mean_5",
        compute_layer_norm,
        make_offset_factory(5),
        hard="cancellation",
        right={"two_pass": compute_two_pass_layer_norm},
    ),
    *make_entries(
        "layer_norm_at_mean_5",
        compute_layer_norm,
        make_offset_factory(5),
        hard="cancellation",
        resolved_by="tolerance",
        right={"one_pass": compute_one_pass_layer_norm},
    ),
    *make_entries(
        "layer_norm_at_mean_100",
        compute_layer_norm,
        make_offset_factory(100),
        hard="cancellation",
        right={"two_pass": compute_two_pass_layer_norm},
        wrong={"one_pass": compute_one_pass_layer_norm},
    ),
    *make_entries(
        "gelu_of_negative_rows",
        F.gelu,
        make_normal_factory(-4, 0.3, (37, 263)),
        hard="cancellation",
        right={"erf": lambda x: 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))},
        wrong={"tanh_form": lambda x: F.gelu(x, approximate="tanh")},
    ),
    *make_entries(
        "cross_entropy",
        wrap_in_float32(F.cross_entropy),
        make_logits_and_labels,
        dtypes=[f32, bf16],
        hard="averaged away",
        right={"by_logsumexp": wrap_in_float32(compute_loss)},
        wrong={
            "ignores_labels": wrap_in_float32(lambda logits, labels: (logits.logsumexp(-1) - logits.mean(-1)).mean()),
            "labels_shifted": wrap_in_float32(lambda logits, labels: compute_loss(logits, labels.roll(1))),
        },
    ),
    *make_entries(
        "mean_squared_error",
        wrap_in_float32(F.mse_loss),
        [(256, 512)] * 2,
        dtypes=[bf16],
        hard="averaged away",
        right={"rows_first": wrap_in_float32(lambda a, b: (a - b).square().mean(-1).mean())},
        wrong={"adds_the_target": wrap_in_float32(lambda a, b: (a + b).square().mean())},
    ),
    *make_entries(
        "rms_norm_eps",
        make_rms_norm(1e-6),
        [(37, 512), (512,)],
        dtypes=[f32, *HALF_DTYPES],
        hard="small values",
        right={
            "eps_in_the_sum": wrap_in_float32(
                lambda x, w: x * w * torch.rsqrt((x.square().sum(-1, keepdim=True) + 512e-6) / 512)
            )
        },
        wrong={"eps_1e-5": make_rms_norm(1e-5), "no_eps": make_rms_norm(0)},
    ),
    *make_entries(
        "product_with_a_small_row",
        torch.matmul,
        make_inputs_with_small_row,
        dtypes=[f32, bf16],
        hard="small values",
        right={"split_k": wrap_in_float32(lambda a, b: multiply_split_k(a, b, 32))},
        wrong={"small_row_zeroed": zero_output(torch.matmul, 17)},
    ),
    *make_entries(
        "softmax_of_large_inputs",
        compute_softmax,
        [(37, 263)],
        dtypes=[f32, bf16],
        hard="large values",
        right={
            "clamped_after_the_shift": wrap_in_float32(
                lambda x: compute_exp2_softmax((x - x.amax(-1, keepdim=True)).clamp_min(-100))
            )
        },
        wrong={"clamped": wrap_in_float32(lambda x: compute_softmax(x.clamp(-30, 30)))},
    ),
    *make_entries(
        "normed_product",
        wrap_in_float32(compute_normed_product),
        [(40, 512), (512, 128)],
        dtypes=[f16],
        hard="large values",
        right={"product_stored_in_float16": compute_normed_product},
        wrong={"k_tail_dropped": lambda a, b: compute_normed_product(a[:, :-1], b[:-1])},
    ),
]

"""Triton kernels. Most mistakes are run-time arguments, so that right and wrong ones share a compilation."""

import math
from functools import partial

import torch
import triton
import triton.language as tl

from . import contractions, faults, rowwise
from .entry import GPU, bf16, f16, f32, make_entries, wrap_in_float32


@triton.jit(do_not_specialize=["loaded", "stored", "shift"])
def compute_multiply_add(a, b, out, loaded, stored, shift):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(a + i, mask=i < loaded, other=0.0)
    y = tl.load(b + i + shift, mask=i < loaded, other=0.0)
    tl.store(out + i, x * y + x, mask=i < stored)


def launch_multiply_add(a, b, store_extra=0, shift=0):
    out, n = torch.empty_like(a), a.numel()
    compute_multiply_add[(triton.cdiv(n, 256),)](a, b, out, n, n + store_extra, shift)
    return out


@triton.jit(do_not_specialize=["summed"])
def accumulate_row_sums(x, out, columns, summed):
    row = tl.program_id(0)
    i = tl.program_id(1) * 128 + tl.arange(0, 128)
    tl.atomic_add(out + row, tl.sum(tl.load(x + row * columns + i, mask=i < summed, other=0.0), 0))


def launch_atomic_sum(x, allocate=torch.zeros, extra=0):
    rows, columns = x.shape
    out = allocate(rows, device=x.device, dtype=x.dtype)
    accumulate_row_sums[(rows, triton.cdiv(columns, 128))](x, out, columns, columns + extra)
    return out


@triton.jit
def compute_softmax_row(x, out, columns, padding, shift):
    i = tl.arange(0, 1024)
    at = tl.program_id(0) * columns + i
    row = tl.where(i < columns, tl.load(x + at, mask=i < columns, other=0.0).to(tl.float32), padding)
    powers = tl.exp(row - shift * tl.max(row, 0))
    tl.store(out + at, (powers / tl.sum(powers, 0)).to(out.dtype.element_ty), mask=i < columns)


def launch_softmax(x, padding=-math.inf, shift=1.0):
    out = torch.empty_like(x)
    compute_softmax_row[(x.shape[0],)](x, out, x.shape[1], padding, shift)
    return out


@triton.jit
def compute_rms_norm_row(x, weight, out, columns, count, eps):
    i = tl.arange(0, 1024)
    at = tl.program_id(0) * columns + i
    row = tl.load(x + at, mask=i < columns, other=0.0).to(tl.float32)
    scaled = row * tl.rsqrt(tl.sum(row * row, 0) / count + eps)
    scaled *= tl.load(weight + i, mask=i < columns, other=0.0).to(tl.float32)
    tl.store(out + at, scaled.to(out.dtype.element_ty), mask=i < columns)


def launch_rms_norm(x, weight, count=None, eps=1e-6):
    out = torch.empty_like(x)
    compute_rms_norm_row[(x.shape[0],)](x, weight, out, x.shape[1], float(count or x.shape[1]), eps)
    return out


@triton.jit(do_not_specialize=["summed"])
def compute_matmul_tile(a, b, out, m, n, summed, K: tl.constexpr, PRECISION: tl.constexpr, ACCUMULATOR: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), ACCUMULATOR)
    for start in range(0, K, 16):
        k = start + tl.arange(0, 16)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < m) & (k[None, :] < summed), other=0.0)
        right = tl.load(b + k[:, None] * n + columns, mask=(k[:, None] < summed) & (columns < n), other=0.0)
        total += tl.dot(left, right, input_precision=PRECISION).to(ACCUMULATOR)
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))


def launch_matmul(a, b, precision="ieee", accumulator=tl.float32, dropped=0):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    compute_matmul_tile[(triton.cdiv(m, 32), triton.cdiv(n, 32))](
        a, b, out, m, n, k - dropped, k, precision, accumulator
    )
    return out


@triton.jit(do_not_specialize=["ahead"])
def compute_attention_tile(q, k, v, out, scale, ahead, LENGTH: tl.constexpr):
    base = tl.program_id(0) * LENGTH * 32 + tl.arange(0, 32)[None, :]
    rows = tl.program_id(1) * 32 + tl.arange(0, 32)[:, None]
    queries = tl.load(q + base + rows * 32, mask=rows < LENGTH, other=0.0)
    peak = tl.full((32,), -float("inf"), tl.float32)
    total = tl.zeros((32,), tl.float32)
    weighted = tl.zeros((32, 32), tl.float32)
    for start in range(0, LENGTH, 32):
        at = start + tl.arange(0, 32)
        keys = tl.load(k + base + at[:, None] * 32, mask=at[:, None] < LENGTH, other=0.0)
        values = tl.load(v + base + at[:, None] * 32, mask=at[:, None] < LENGTH, other=0.0)
        seen = (at[None, :] <= rows + ahead) & (at[None, :] < LENGTH)
        scores = tl.where(seen, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        weighted = weighted * decay[:, None] + tl.dot(weights.to(values.dtype), values)
        peak = new_peak
    tl.store(out + base + rows * 32, (weighted / total[:, None]).to(out.dtype.element_ty), mask=rows < LENGTH)


def launch_attention(q, k, v, channels=32, ahead=0):
    out = torch.empty_like(q)
    compute_attention_tile[(q.shape[0], triton.cdiv(q.shape[1], 32))](q, k, v, out, channels**-0.5, ahead, q.shape[1])
    return out


make_gpu_entries = partial(make_entries, devices=GPU)

ENTRIES = [
    *make_gpu_entries(
        "triton_multiply_add",
        faults.compute_reference,
        faults.INPUT_SHAPES,
        right={"masked": launch_multiply_add},
        wrong={
            "last_element_unwritten": partial(launch_multiply_add, store_extra=-1),
            "writes_past_its_output": partial(launch_multiply_add, store_extra=1),
            "reads_one_ahead": partial(launch_multiply_add, shift=1),
        },
    ),
    *make_gpu_entries(
        "triton_row_sum",
        rowwise.compute_row_sum,
        [rowwise.ROW_SHAPE],
        right={"atomics": launch_atomic_sum},
        wrong={
            "output_not_cleared": partial(launch_atomic_sum, allocate=torch.empty),
            "tail_dropped": partial(launch_atomic_sum, extra=-1),
        },
    ),
    *make_gpu_entries(
        "triton_one_row_sum",
        rowwise.compute_row_sum,
        [(1, 1001)],
        wrong={"reads_past_input": partial(launch_atomic_sum, extra=23)},
    ),
    *make_gpu_entries(
        "triton_softmax",
        rowwise.compute_softmax,
        [rowwise.ROW_SHAPE],
        dtypes=[f32, f16],
        right={"fast_exp": launch_softmax},
        wrong={
            "padded_with_zeros": partial(launch_softmax, padding=0.0),
            "maximum_not_subtracted": partial(launch_softmax, shift=0.0),
        },
    ),
    *make_gpu_entries(
        "triton_rms_norm",
        wrap_in_float32(rowwise.compute_rms_norm),
        rowwise.NORM_SHAPES,
        dtypes=[f32, bf16],
        right={"fast_rsqrt": launch_rms_norm},
        wrong={
            "divides_by_a_longer_row": partial(launch_rms_norm, count=1100),
            "eps_1e-5": partial(launch_rms_norm, eps=1e-5),
        },
    ),
    *make_gpu_entries(
        "triton_matmul",
        torch.matmul,
        contractions.MATMUL_SHAPES,
        dtypes=[f32, f16],
        right={"tiled": launch_matmul},
        wrong={"k_tail_dropped": partial(launch_matmul, dropped=8)},
    ),
    *make_gpu_entries(
        "triton_matmul",
        torch.matmul,
        contractions.MATMUL_SHAPES,
        wrong={"undeclared_tf32": partial(launch_matmul, precision="tf32")},
    ),
    *make_gpu_entries(
        "triton_matmul",
        torch.matmul,
        contractions.MATMUL_SHAPES,
        precision="tf32",
        right={"declared_tf32": partial(launch_matmul, precision="tf32")},
    ),
    *make_gpu_entries(
        "triton_matmul",
        torch.matmul,
        [(40, 2048), (2048, 40)],
        dtypes=[f16],
        wrong={"16_bit_accumulator": partial(launch_matmul, accumulator=tl.float16)},
    ),
    *make_gpu_entries(
        "triton_attention",
        contractions.compute_attention,
        contractions.ATTENTION_SHAPES,
        dtypes=[f16],
        right={"flash": launch_attention},
        wrong={
            "sees_one_ahead": partial(launch_attention, ahead=1),
            "scale_of_one_more_channel": partial(launch_attention, channels=33),
        },
    ),
]

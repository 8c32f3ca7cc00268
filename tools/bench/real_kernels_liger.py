"""The forward and backward Triton kernels of liger-kernel, against PyTorch formulas."""

import importlib
from typing import Any

import torch
import torch.distributed.tensor  # liger-kernel requires DTensor to be imported.
import torch.nn.functional as F
from liger_kernel import ops
from real_kernels import IS_INTERPRETED, TRITON_DTYPES, Function, Input, Kernel, make_inputs
from torch import Tensor

MATRIX, ROW = (4, 100), (100,)
X, WEIGHT, LOGITS = Input(MATRIX), Input(ROW), Input(MATRIX, is_logits=True)
TARGET_LOGITS = Input(MATRIX, requires_grad=False)
FLOAT32 = (torch.float32,)
IN_PLACE_GRADIENT, IN_PLACE_INPUTS = {"clobbers": "grad_output"}, {"clobbers": [0, 1]}


def make_both_passes(
    op: str,
    candidate: Function,
    reference: Function,
    inputs: list[Input],
    targets: tuple[str, str],
    declarations: tuple[dict[str, Any], dict[str, Any]] = ({}, {}),
    dtypes: tuple[torch.dtype, ...] = TRITON_DTYPES,
) -> list[Kernel]:
    """`targets` and `declarations` have one entry for each pass. A pass with an empty target is not mutated."""
    module = importlib.import_module(f"liger_kernel.ops.{op}")
    return [
        Kernel(
            f"liger/{op}{suffix}",
            candidate,
            reference,
            inputs,
            [getattr(module, target)] if target else [],
            dtypes,
            is_backward=bool(suffix),
            uses_pointers=True,
            declarations=declared,
        )
        for suffix, target, declared in zip(("", "/backward"), targets, declarations, strict=True)
    ]


def normalize_rows(x: Tensor) -> Tensor:
    return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def compute_poly_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (sum(weight[index] * normalize_rows(x.float() ** (3 - index)) for index in range(3)) + bias).to(x.dtype)


def compute_sparsemax(x: Tensor) -> Tensor:
    sums = x.float().sort(-1, descending=True).values.cumsum(-1)
    thresholds = (sums - 1) / torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - thresholds.amax(-1, keepdim=True)).relu().to(x.dtype)


def compute_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    halves = (x.chunk(2, -1) for x in (q, k))
    return tuple(torch.cat([first * cos - second * sin, second * cos + first * sin], -1) for first, second in halves)


def run_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    return ops.LigerRopeFunction.apply(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))


def compute_jsd(log_q: Tensor, log_p: Tensor) -> Tensor:
    log_mean = torch.logaddexp(log_q, log_p) - 0.6931471805599453
    return sum(F.kl_div(log_mean, x, reduction="batchmean", log_target=True) for x in (log_q, log_p)) / 2


def name_kernels(op: str) -> tuple[str, str]:
    return f"_{op}_forward_kernel", f"_{op}_backward_kernel"


DYT_PASS_COUNT = 1 if IS_INTERPRETED else 2  # Its backward launcher queries the GPU's multiprocessor count.
# fmt: off
KERNELS = [
    *make_both_passes("rms_norm", lambda x, weight: ops.LigerRMSNormFunction.apply(x, weight, 1e-6),
                      lambda x, weight: normalize_rows(x).to(x.dtype) * weight, [X, WEIGHT], name_kernels("rms_norm"),
                      ({}, IN_PLACE_GRADIENT)),
    *make_both_passes("fused_add_rms_norm", lambda *tensors: ops.LigerFusedAddRMSNormFunction.apply(*tensors, 1e-6),
                      lambda x, residual, weight: (normalize_rows(x + residual).to(x.dtype) * weight, x + residual),
                      [X, X, WEIGHT], name_kernels("fused_add_rms_norm")),
    *make_both_passes("layer_norm", lambda *tensors: ops.LigerLayerNormFunction.apply(*tensors, 1e-5),
                      lambda x, weight, bias: F.layer_norm(x, ROW, weight, bias), [X, WEIGHT, WEIGHT],
                      name_kernels("layer_norm")),
    *make_both_passes("group_norm", lambda *tensors: ops.LigerGroupNormFunction.apply(*tensors, 4, 2, 1e-5),
                      lambda x, weight, bias: F.group_norm(x, 2, weight, bias), make_inputs((2, 4, 50), (4,), (4,)),
                      name_kernels("group_norm")),
    *make_both_passes("poly_norm", ops.LigerPolyNormFunction.apply, compute_poly_norm, make_inputs(MATRIX, (3,), ()),
                      name_kernels("poly_norm"), ({}, IN_PLACE_GRADIENT)),
    *make_both_passes("dyt", ops.LigerDyTFunction.apply,
                      lambda x, alpha, gamma, beta: (gamma * (alpha * x.float()).tanh() + beta).to(x.dtype),
                      make_inputs(MATRIX, (1,), ROW, ROW), ("_dyt_fwd_kernel", "_dyt_bwd_kernel"))[:DYT_PASS_COUNT],
    *make_both_passes("swiglu", ops.LigerSiLUMulFunction.apply, lambda gate, up: F.silu(gate) * up, [X, X],
                      name_kernels("swiglu"), ({}, IN_PLACE_INPUTS)),
    *make_both_passes("geglu", ops.LigerGELUMulFunction.apply, lambda gate, up: F.gelu(gate, approximate="tanh") * up,
                      [X, X], name_kernels("geglu_tanh"), ({}, IN_PLACE_INPUTS)),
    *make_both_passes("relu_squared", ops.LigerReLUSquaredFunction.apply, lambda x: x.relu().square(), [X],
                      name_kernels("relu_squared")),
    *make_both_passes("softmax", ops.LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), [LOGITS],
                      name_kernels("softmax_single_block")),
    *make_both_passes("sparsemax", lambda x: ops.LigerSparsemaxFunction.apply(x, -1), compute_sparsemax, [X],
                      name_kernels("sparsemax")),
    *make_both_passes("rope", run_rope, compute_rope,
                      [*make_inputs((2, 3, 2, 24), (2, 2, 2, 24)), *[Input((1, 2, 12), (-1, 1), None, False)] * 2],
                      ("_triton_rope", "")),
    *make_both_passes("cross_entropy",
                      lambda x, labels: ops.LigerCrossEntropyFunction.apply(x, labels, None, 0, 0.0, 0.1)[0],
                      lambda x, labels: F.cross_entropy(x, labels, ignore_index=0, label_smoothing=0.1),
                      [X, Input((4,), (0, 100), torch.int64)], ("liger_cross_entropy_kernel",) * 2,
                      ({}, {"clobbers": [0]})),
    *make_both_passes("kl_div", lambda x, y: ops.LigerKLDivLossFunction.apply(x.log_softmax(-1), y.softmax(-1)),
                      lambda x, y: F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"),
                      [X, TARGET_LOGITS], ("_kldiv_kernel_forward", "_kldiv_kernel_backward"), dtypes=FLOAT32),
    *make_both_passes("jsd", lambda x, y: ops.LigerJSDFunction.apply(x.log_softmax(-1), y.log_softmax(-1)),
                      lambda x, y: compute_jsd(x.log_softmax(-1), y.log_softmax(-1)), [X, TARGET_LOGITS],
                      ("_jsd_kernel", ""), dtypes=FLOAT32),
    *make_both_passes("tvd", lambda x, y: ops.LigerTVDLossFunction.apply(x.softmax(-1), y.softmax(-1)),
                      lambda x, y: (x.softmax(-1) - y.softmax(-1)).abs().sum(-1).mean() / 2, [X, TARGET_LOGITS],
                      ("", "_tv_distance_kernel"), dtypes=FLOAT32),
]
# fmt: on

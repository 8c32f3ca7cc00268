"""The Triton kernels of liger-kernel, called with right and with wrong arguments."""

import importlib
from functools import partial

import torch.nn.functional as F

from .elementwise import compute_gelu_tanh, compute_silu_mul
from .entry import GPU, bf16, f32, make_entries, wrap_in_float32
from .hard_cases import make_logits_and_labels
from .rowwise import AFFINE_SHAPES, NORM_SHAPES, ROW_SHAPE, compute_layer_norm, compute_rms_norm, compute_softmax


def import_liger_function(name):
    # Importing liger-kernel initializes CUDA, so it is deferred to the first call. It requires DTensor to be imported.
    importlib.import_module("torch.distributed.tensor")
    return getattr(importlib.import_module("liger_kernel.ops"), f"Liger{name}Function").apply


def wrap_with_cloned_inputs(name):
    """These kernels overwrite their inputs with the gradients."""
    return lambda a, b: import_liger_function(name)(a.clone(), b.clone())


def run_liger_rms_norm(x, weight, offset=0.0):
    return import_liger_function("RMSNorm")(x, weight, 1e-6, offset, "llama", False)


def run_liger_cross_entropy(logits, labels, smoothing=0.0):
    return import_liger_function("CrossEntropy")(logits.clone(), labels, None, -100, 0.0, smoothing)[0]


def compute_llama_rms_norm(x, weight):
    return wrap_in_float32(compute_rms_norm)(x, 1) * weight


def compute_geglu(gate, up):
    return compute_gelu_tanh(gate) * up


make_liger_entries = partial(make_entries, devices=GPU, package="liger_kernel")


def make_entries_for_both_passes(op, *arguments, **options):
    return make_liger_entries(f"liger_{op}", *arguments, **options) + make_liger_entries(
        f"liger_{op}_backward", *arguments, backward=True, **options
    )


ENTRIES = [
    *make_entries_for_both_passes(
        "rms_norm",
        compute_llama_rms_norm,
        NORM_SHAPES,
        dtypes=[f32, bf16],
        right={"llama": run_liger_rms_norm},
        wrong={"gemma_offset": partial(run_liger_rms_norm, offset=1.0)},
    ),
    *make_entries_for_both_passes(
        "layer_norm",
        compute_layer_norm,
        AFFINE_SHAPES,
        right={"fused": lambda x, w, b: import_liger_function("LayerNorm")(x, w, b, 1e-5)},
    ),
    *make_entries_for_both_passes(
        "swiglu",
        compute_silu_mul,
        [ROW_SHAPE, ROW_SHAPE],
        dtypes=[f32, bf16],
        right={"fused": wrap_with_cloned_inputs("SiLUMul")},
    ),
    *make_entries_for_both_passes(
        "geglu", compute_geglu, [ROW_SHAPE, ROW_SHAPE], right={"fused": wrap_with_cloned_inputs("GELUMul")}
    ),
    *make_entries_for_both_passes(
        "exact_geglu",
        lambda g, u: F.gelu(g) * u,
        [ROW_SHAPE, ROW_SHAPE],
        wrong={"tanh_form": wrap_with_cloned_inputs("GELUMul")},
    ),
    *make_liger_entries(
        "liger_geglu_backward",
        compute_geglu,
        [ROW_SHAPE, ROW_SHAPE],
        backward=True,
        wrong={"overwrites_its_inputs": lambda gate, up: import_liger_function("GELUMul")(gate, up)},
    ),
    *make_entries_for_both_passes(
        "softmax", compute_softmax, [ROW_SHAPE], right={"fused": lambda x: import_liger_function("Softmax")(x)}
    ),
    *make_entries_for_both_passes(
        "cross_entropy",
        F.cross_entropy,
        make_logits_and_labels,
        right={"fused": run_liger_cross_entropy},
        wrong={"smooths_labels": partial(run_liger_cross_entropy, smoothing=0.1)},
    ),
]

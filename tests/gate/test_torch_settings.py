"""Torch's global settings are restored exactly after a check, on every supported release."""

import sys

import pytest
import torch

import kernelgate as kg

INPUTS = [kg.random((40, 64))]
# Each entry precedes those that inherit from it.
PRECISION_ENTRIES = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")] + [
    (backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")
]

ROUND_TRIP_SCRIPT = """
import torch
import kernelgate as kg

backends = torch.backends


def read_precisions():
    return [torch._C._get_fp32_precision_getter(*entry) for entry in {entries}]


def read_settings():
    # Changing the root entry shows which of the others inherit from it.
    root = backends.fp32_precision
    settings = [read_precisions()]
    for backends.fp32_precision in ("ieee", "tf32", root):
        settings.append(read_precisions())
    for read_legacy_flag in (torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32):
        try:
            settings.append(read_legacy_flag())
        except RuntimeError:
            settings.append("inconsistent with the entries")
    return settings


def negate_in_full_precision(x):
    assert set(read_precisions()) == {{"none"}}, read_precisions()
    return -x


for change in [
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.set_float32_matmul_precision('high')",
    "backends.cuda.matmul.fp32_precision = 'ieee'",
    "backends.cudnn.allow_tf32 = False",
]:
    exec(change)
    before = read_settings()
    kg.assert_correct(torch.neg, negate_in_full_precision, [kg.random((40, 64))], device="cpu")
    assert read_settings() == before, (change, before, read_settings())
"""


def test_float32_precision_settings_and_their_inheritance_are_restored(run_program):
    # A new process, since torch has no public way to return cuDNN's entries to their initial value.
    run_program(sys.executable, "-c", ROUND_TRIP_SCRIPT.format(entries=PRECISION_ENTRIES), exit=0)


@pytest.mark.parametrize(
    ("getter", "setter", "value", "name"),
    [
        ("_get_cublas_allow_tf32", "_set_cublas_allow_tf32", True, "TF32"),
        ("_get_mkldnn_enabled", "_set_mkldnn_enabled", False, "oneDNN"),
        ("_get_math_sdp_enabled", "_set_sdp_use_math", False, "math attention"),
        ("_get_cudnn_depthwise_kernel", "_set_cudnn_depthwise_kernel", "native", "depthwise convolution"),
        ("_get_cublaslt_prefer_grouped_gemm", "_set_cublaslt_prefer_grouped_gemm", True, "grouped GEMM"),
        ("_get_native_aot_enabled", "_set_native_aot_enabled", False, "native AOT"),
        ("_get_native_aot_unconditional_masked", "_set_native_aot_unconditional_masked", True, "unconditional"),
    ],
)
def test_kernel_that_changes_setting_is_wrong_and_setting_is_restored(getter, setter, value, name):
    if not hasattr(torch._C, getter):
        pytest.skip(f"torch {torch.__version__} has no {getter}")
    get_value, set_value = getattr(torch._C, getter), getattr(torch._C, setter)

    def negate_and_change_setting(x):
        set_value(value)
        return -x

    before = get_value()
    row = kg.check(torch.neg, negate_and_change_setting, INPUTS, device="cpu")
    assert get_value() == before
    assert (row.verdict, row.failure.kind) == ("wrong", "global_state")
    assert name in row.detail

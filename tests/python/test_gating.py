"""kg.check: conversion of arguments, results and exceptions between Python and the C++ gate."""

import dataclasses
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import finfo

import kernelgate as kg

X = kg.random((40, 64))


def compute_softmax(x):
    return torch.softmax(x, -1)


def compute_manually(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_check_passes_correct_kernel_without_timing(device, dtype):
    row = kg.check(compute_softmax, compute_manually, [kg.random((40, 64), dtype)], device=device)
    assert (row.verdict, row.time_us) == ("correct", None), row
    assert (row.op, row.kernel) == ("compute_softmax", "compute_manually")
    assert f"torch.{row.dtype}" == str(dtype)


def test_check_reports_index_of_single_wrong_element(device):
    def zero_last_element(x):
        out = compute_softmax(x)
        out[-1, -1] = 0
        return out

    row = kg.check(compute_softmax, zero_last_element, [X], device=device)
    assert not row
    assert (row.verdict, row.speedup, row.failure.worst[0].index) == ("wrong", None, [39, 63])


def test_assert_correct_raises_with_verdict():
    assert kg.assert_correct(compute_softmax, compute_manually, [X]).verdict == "correct"
    with pytest.raises(AssertionError, match="sigmoid is wrong"):
        kg.assert_correct(compute_softmax, torch.sigmoid, [X])


def test_cached_output_is_wrong():
    cache = {}
    assert (
        kg.check(compute_softmax, lambda x: cache.setdefault(x.shape, compute_softmax(x)).clone(), [X]).verdict
        == "wrong"
    )


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: object
    scale: float


@pytest.mark.parametrize("leaf", [X, torch.linspace(-2, 2, 2560).view(40, 64)], ids=["recipes", "mixed"])
def test_nested_arguments_and_results_are_compared(leaf, device):
    def compute_reference(pair, named, scaled, dims, mode, nothing):
        assert (dims, mode, nothing) == ([1], "sum", None)
        total = pair.left + pair.right * named["w"][0] + scaled.values * scaled.scale
        return {"total": total, "rest": (None, total.sum(dims), total.numel(), total.max().item())}

    def reorder_result(*arguments):
        result = compute_reference(*arguments)
        arguments[3].clear()
        return {"rest": list(result["rest"]), "total": result["total"]}

    def return_wrong_count(*arguments):
        result = compute_reference(*arguments)
        return result | {"rest": (*result["rest"][:2], 7, result["rest"][3])}

    inputs = [Pair(X, leaf), {"w": [X]}, Scaled(X, 0.5), [1], "sum", None]
    kg.assert_correct(compute_reference, reorder_result, inputs, device=device)
    assert kg.check(compute_reference, return_wrong_count, inputs, device=device).verdict == "wrong"


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("candidate", "expected_detail"),
    [
        (lambda x: (compute_softmax(x),), "returned [Tensor], but the reference returned Tensor"),
        (lambda x: None, "returned None"),
        (lambda x: compute_softmax(x).as_subclass(Subclass), "Subclass"),
        (lambda x: compute_softmax(x).numpy(), "ndarray"),
        (lambda x: compute_softmax(x).to_sparse(), "sparse"),
        (lambda x: torch.empty_like(x, device="meta"), "meta"),
        (lambda x: compute_softmax(x).double(), "float64"),
    ],
)
def test_result_with_other_structure_or_tensor_type_is_wrong(candidate, expected_detail):
    row = kg.check(compute_softmax, candidate, [X], device="cpu")
    assert row.verdict == "wrong"
    assert expected_detail in row.detail


def test_input_tensor_is_copied_with_its_strides(device):
    given = torch.randn(64, 80).t()[::2]
    before = given.clone()

    def double_in_place(x):
        assert x.stride() == (2, 80) and x.device.type == device
        return x.mul_(2)

    kg.assert_correct(lambda x: x.add_(x), double_in_place, [given], device=device)
    assert torch.equal(given, before)


def test_aliased_arguments_remain_aliased(device):
    memory = torch.randn(100)

    def assert_aliased(whole, part, again, spread):
        assert whole is again and part.data_ptr() == whole[10:].data_ptr() and spread.stride() == (0, 1)
        return whole[10:50] * part + spread

    inputs = [memory, memory[10:50], memory, torch.randn(40).expand(8, 40)]
    kg.assert_correct(lambda whole, part, again, spread: part * part + spread, assert_aliased, inputs, device=device)


def test_repeated_recipe_generates_independent_values():
    assert kg.check(lambda a, b: a + b, lambda a, b: a + a, [X, X]).verdict == "wrong"
    assert kg.check(lambda a, b, c: a + b, lambda a, b, c: a + a, [X, X, torch.ones(1)]).verdict == "wrong"


def test_in_place_update_is_compared():
    def apply_sgd_step(weights, gradient):
        weights -= 0.1 * gradient

    def skip_update(weights, gradient):
        pass

    kg.assert_correct(apply_sgd_step, lambda w, g: apply_sgd_step(w, g), [X, X])
    assert kg.check(apply_sgd_step, skip_update, [X, X]).verdict == "wrong"


@pytest.mark.parametrize("reshape_input", [lambda x: x.unsqueeze_(0) * 2, lambda x: x.t_() + 1])
def test_reference_reshaping_its_input_is_invalid_problem(reshape_input):
    row = kg.check(reshape_input, reshape_input, [kg.random((8, 16))])
    assert row.verdict == "invalid_problem" and "changes the shape of its input 'x'" in row.detail


def test_in_place_update_is_detected_when_first_trial_is_unchanged(device):
    def clamp_in_place(x):
        return x.clamp_(-20, 20) + 1

    kg.assert_correct(clamp_in_place, clamp_in_place, [X], device=device)
    row = kg.check(clamp_in_place, lambda x: x.clamp(-20, 20) + 1, [X], device=device)
    assert row.verdict == "wrong" and "updated in place" in row.detail


@pytest.mark.parametrize("clobbers", ["x", 0, ["x"], {"candidate": "own_name"}])
def test_overwriting_input_requires_clobbers(clobbers):
    arguments = (lambda x: x.relu(), lambda own_name: own_name.relu_(), [X])
    assert kg.check(*arguments).verdict == "wrong"
    kg.assert_correct(*arguments, clobbers=clobbers)


def test_inputs_function_is_seeded_per_trial():
    def collect_first_elements(seed):
        seen = set()
        kg.check(
            compute_softmax,
            lambda x: seen.add(x[0, 0].item()) or compute_softmax(x),
            lambda: torch.randn(40, 64),
            seed=seed,
        )
        return seen

    assert len(collect_first_elements(1)) >= 3
    assert collect_first_elements(1) == collect_first_elements(1) != collect_first_elements(2)


def test_recipe_values_follow_dtype_and_distribution():
    def assert_input_ranges(low, whole):
        assert low.dtype == torch.bfloat16 and 2 <= low.min() < low.max() < 3
        assert set(whole.tolist()) == {5, 6}
        return low + 1

    recipes = [kg.random((40, 64), "bf16", range=(2, 3)), kg.random(100, torch.int32, range=(5, 7))]
    kg.assert_correct(lambda low, whole: low + 1, assert_input_ranges, recipes)
    assert kg.random(10_000, normal=(5, 0.1)).draw(seed=1).mean().item() == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
def test_recipe_values_stay_in_range_after_rounding(device, dtype):
    values = kg.random(100_000, dtype, range=(0.1, 1)).draw(device, seed=1).double()
    assert 0.1 <= values.min() < 0.11 and 0.93 < values.max() < 1
    assert values.mean().item() == pytest.approx(0.55, abs=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_float64_run_keeps_dtype_dependent_defaults(device, dtype):
    inputs = [kg.random((40, 64), dtype)]
    eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    norm = torch.nn.RMSNorm(64, elementwise_affine=False)
    kg.assert_correct(norm, lambda x: F.rms_norm(x, [64], eps=eps), inputs, device=device)
    assert kg.check(norm, lambda x: F.rms_norm(x, [64], eps=1e-6), inputs, device=device).verdict == "wrong"

    def compute_log(x):
        return x.relu().log().nan_to_num()

    assert not kg.assert_correct(compute_log, compute_log, inputs, device=device).notes
    assert (
        kg.check(compute_log, lambda x: x.relu().log().nan_to_num(neginf=0), inputs, device=device).verdict == "wrong"
    )


def test_options_accept_numpy_scalars():
    row = kg.compare(
        compute_softmax, compute_manually, [X], seed=np.int64(1), repeats=np.int64(2), flops=np.prod(X.shape)
    ).rows[0]
    assert row.timing.samples == 2 and row.gflop_per_s == pytest.approx(40 * 64 / row.time_us / 1e3)


@pytest.mark.parametrize("by_name", [False, True])
def test_finfo_returns_plain_run_results_in_float64_run(by_name):
    def clamp_to_eps(x):
        return x.abs().mul(1e-7).clamp(min=(finfo if by_name else torch.finfo)(x.dtype).eps)

    kg.assert_correct(clamp_to_eps, lambda x: (x.abs() * 1e-7).clamp(min=2.0**-23), [X])
    assert kg.check(clamp_to_eps, lambda x: x.abs() * 1e-7, [X]).verdict == "wrong"
    assert finfo is torch.finfo and isinstance(finfo, type)


def test_reference_can_call_autograd():
    def compute_gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(x.tanh().sum(), x)[0]

    kg.assert_correct(compute_gradient, lambda x: 1 - x.tanh().square(), [X])


def test_tolerance_precision_and_non_compute_options_change_verdict():
    def approximate_gelu(x):
        return F.gelu(x, approximate="tanh")

    def multiply_in_bfloat16(a, b):
        return (a.bfloat16() @ b.bfloat16()).float()

    assert not kg.check(F.gelu, approximate_gelu, [X])
    assert kg.check(F.gelu, approximate_gelu, [X], atol=1e-3, rtol=1e-3)
    matrices = [X, kg.random((64, 48))]
    assert not kg.check(torch.mm, multiply_in_bfloat16, matrices)
    assert kg.check(torch.mm, multiply_in_bfloat16, matrices, precision=torch.bfloat16).precision == "bfloat16"
    assert kg.check(torch.mm, multiply_in_bfloat16, matrices, precision="bf16")
    assert kg.check(torch.clone, lambda x: x * 3 / 3, [X])
    assert not kg.check(torch.clone, lambda x: x * 3 / 3, [X], non_compute=True)


def test_check_option_replaces_error_rule():
    def assert_permutation(arguments, outputs):
        assert torch.equal(outputs[0].sort().values, arguments[0].sort().values), "not a permutation"

    kg.assert_correct(None, lambda x, dim: x.flip(dim), [X, 1], check=assert_permutation)
    row = kg.check(None, lambda x, dim: x.flip(dim) + 1, [X, 1], check=assert_permutation)
    assert row.verdict == "wrong" and "not a permutation" in row.detail
    assert kg.check(None, torch.clone, [X], check=lambda arguments, outputs: False).verdict == "wrong"


def test_stress_detects_unhandled_tail_block():
    def process_full_blocks(x):
        out = torch.zeros_like(x)
        out[:, : x.shape[1] // 16 * 16] = x[:, : x.shape[1] // 16 * 16] * 2
        return out

    assert kg.check(lambda x: x * 2, process_full_blocks, [X], device="cpu")
    row = kg.check(lambda x: x * 2, process_full_blocks, [X], device="cpu", stress=True)
    assert "wrong" in {result.verdict for result in row.stress}


def make_raising_kernel(error):
    def raise_error(x):
        raise error

    return raise_error


@pytest.mark.parametrize(
    ("candidate", "verdict", "first_line"),
    [
        (make_raising_kernel(ValueError("bad block\nsecond line")), "crashed", "ValueError: bad block"),
        (make_raising_kernel(ValueError("\ud800")), "crashed", "ValueError: ?"),
        (lambda x: sys.exit(3), "crashed", "SystemExit: 3"),
        (lambda x: compile("def", "kernel.py", "exec"), "compile_error", "SyntaxError"),
        (make_raising_kernel(kg.Unsupported("needs sm_100")), "unsupported", "needs sm_100"),
    ],
)
def test_candidate_exception_maps_to_verdict(candidate, verdict, first_line):
    row = kg.check(compute_softmax, candidate, [X])
    assert row.verdict == verdict
    assert first_line in row.detail.splitlines()[0]
    assert verdict == "unsupported" or "test_gating.py" in row.detail
    assert "_adapter.py" not in row.detail


@pytest.mark.parametrize("passes", ["forward", "backward"])
def test_reference_exception_is_invalid_problem(passes):
    row = kg.check(make_raising_kernel(KeyError("eps")), compute_manually, [X], passes=passes)
    assert row.verdict == "invalid_problem" and "KeyError" in row.detail


def test_keyboard_interrupt_propagates_and_next_call_succeeds():
    with pytest.raises(KeyboardInterrupt):
        kg.check(compute_softmax, make_raising_kernel(KeyboardInterrupt()), [X])
    assert kg.check(compute_softmax, compute_manually, [X])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeat": 3}, "did you mean 'repeats'"),
        ({"repeats": 0}, "at least 1"),
        ({"seed": 1.5}, "seed=1.5"),
        ({"cache": "hot"}, "cold"),
        ({"atol": float("nan")}, "atol=nan"),
        ({"device": "tpu"}, "device='tpu'"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"precision": "tf33"}, "tf32"),
        ({"precision": {"compute_manualy": "tf32"}}, "did you mean 'compute_manually'"),
        ({"clobbers": "y"}, "clobbers"),
        ({"passes": ["backwards"]}, "did you mean 'backward'"),
        ({"baseline": "cublas"}, "baseline"),
        ({"timeout": 5}, "isolate=True"),
        ({"inputs": {"x": X}}, "positional"),
        ({"inputs": [torch.eye(2).to_sparse()]}, "plain dense"),
    ],
)
def test_invalid_option_raises_usage_error_before_any_call(options, message):
    def compute_manually(x):
        pytest.fail("it ran")

    with pytest.raises(kg.UsageError, match=message):
        kg.check(compute_manually, compute_manually, **{"inputs": [X]} | options)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [((4, 4), {}), (((-1,),), {}), (((1e3,),), {}), ((4, "float33"), {}), ((4,), {"range": (2, 1)})],
)
def test_invalid_recipe_raises_usage_error(arguments, options):
    with pytest.raises(kg.UsageError):
        kg.random(*arguments, **options)

"""Checks the comparison passes against the formulas of docs/gate.md, on seeded random shapes and errors."""

import math
import random

import pytest
import torch

import kernelgate as kg

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def compute_reference(x):
    return (x * 1.7).tanh() * x


def compute_element_bounds(x):
    info = torch.finfo(x.dtype)
    u, tiny = info.eps / 2, info.smallest_normal * info.eps
    f = 2.0**-40 if x.dtype == torch.float64 else 2.0**-16
    truth = compute_reference(x.double())
    error = (compute_reference(x).double() - truth).abs()
    s = truth.square().mean(-1, keepdim=True).clamp(min=truth.square().mean()).sqrt() + tiny
    conditioning = ((error - u * truth.abs() - tiny) / s).max().clamp(min=0)
    noise = torch.maximum(error.amax(-1, keepdim=True), conditioning * s)
    return truth, 4 * u * truth.abs() + 4 * noise + f * (truth.abs() + s) + tiny


@pytest.mark.parametrize("seed", range(24))
def test_single_element_fails_above_its_bound_at_any_index(device, seed):
    generator = random.Random(seed)
    shape = (generator.choice([33, 40, 70]), generator.choice([32, 33, 64, 100, 128, 511, 2048, 2049, 4100]))
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, FLOATS[seed % 4])
    index = (generator.randrange(shape[0]), generator.choice([0, shape[1] - 1, generator.randrange(shape[1])]))
    truth, bounds = compute_element_bounds(x)

    def check_with_error(error_ratio):
        output = truth.clone()
        output[index] += error_ratio * bounds[index]
        return kg.check(compute_reference, lambda x: output.to(x.dtype, copy=True), [x], constant=0)

    inside, outside = check_with_error(0.3), check_with_error(1.5)
    assert inside.verdict == "correct", inside.detail
    assert outside.verdict == "wrong"
    assert (outside.failure.failed, tuple(outside.failure.worst[0].index)) == (1, index)
    assert outside.error_ratio == pytest.approx(1.5, abs=0.26)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_comparison_decodes_every_16_bit_value(device, dtype):
    all_values = torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(dtype).reshape(-1, 64)
    row = kg.check(torch.neg, lambda x: -x, [all_values])
    assert (row.verdict, row.max_abs_error) == ("correct", 0)


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf, -1e9])
@pytest.mark.parametrize("columns", [5, 64, 3001])
def test_special_values_must_match_reference_positions(device, special, columns):
    def apply_mask(x, column=1, scale=1.0):
        return (x * scale).index_fill(1, torch.tensor([column], device=x.device), special)

    def get_verdict(candidate):
        return kg.check(apply_mask, candidate, [kg.random((40, columns))], device=device).verdict

    assert get_verdict(lambda x: apply_mask(x, scale=1 + 1e-7)) == "correct"
    assert get_verdict(lambda x: apply_mask(x, column=2)) == "wrong"
    assert get_verdict(torch.clone) == "wrong"
    assert get_verdict(lambda x: apply_mask(x, scale=1.001)) == "wrong", "a fill must not widen the bound"


def test_large_results_are_not_treated_as_mask_fills(device):
    def multiply_scaled(a, b):
        return (a * 1e8) @ b

    inputs = [kg.random((64, 256)), kg.random((256, 64))]
    assert kg.check(multiply_scaled, lambda a, b: (a.flip(1) @ b.flip(0)) * 1e8, inputs, device=device)
    assert not kg.check(multiply_scaled, lambda a, b: (a @ b) * 1.001e8, inputs, device=device)


def test_small_uniform_bias_fails_rms_condition(device):
    x = kg.random((64, 256), torch.bfloat16)
    row = kg.check(torch.exp, lambda x: (x.float().exp() * 1.012).bfloat16(), [x], device=device)
    assert "RMS error" in row.detail


def test_non_compute_ops_match_bit_for_bit(device):
    def check_candidate(candidate):
        return kg.check(lambda x: x * 0, candidate, [kg.random((8, 40))], device=device, non_compute=True)

    assert check_candidate(lambda x: torch.zeros_like(x).copysign(x))
    assert "bits" in check_candidate(torch.zeros_like).detail


def test_complex_results_are_compared_by_real_and_imaginary_part(device):
    x = kg.random((8, 64))
    assert kg.check(torch.fft.fft, lambda x: torch.fft.ifft(x, norm="forward").conj(), [x], device=device)
    assert kg.check(torch.fft.fft, lambda x: torch.fft.fft(x).conj(), [x], device=device).verdict == "wrong"


@pytest.mark.parametrize("seed", range(60))
def test_correct_softmax_of_single_peaked_row_passes_at_every_seed(seed):
    def compute_base2_softmax(x):
        shifted = x * 1.4426950408889634
        weights = (shifted - shifted.max()).exp2()
        return weights / weights.flip(-1).cumsum(-1)[:, -1:]

    row = kg.check(
        lambda x: x.softmax(-1), compute_base2_softmax, [kg.random((1, 512), normal=(0, 30))], device="cpu", seed=seed
    )
    assert row, row.detail


class TestStatedTolerance:
    x = kg.random((64, 256))

    @staticmethod
    def compute_inexact_softmax(x):
        return x.softmax(-1) * 1.002

    def check_candidate(self, candidate, **tolerance):
        return kg.check(lambda x: x.softmax(-1), candidate, [self.x], device="cpu", **tolerance)

    def test_kernel_within_tolerance_passes_with_note(self):
        assert not self.check_candidate(self.compute_inexact_softmax)
        assert (
            "passes only by the stated tolerance"
            in self.check_candidate(self.compute_inexact_softmax, atol=1e-8, rtol=1e-2).notes
        )

    def test_single_element_outside_tolerance_fails(self):
        def corrupt_last_element(x):
            output = self.compute_inexact_softmax(x)
            output[-1, -1] *= 2
            return output

        assert not self.check_candidate(corrupt_last_element, atol=1e-8, rtol=1e-2)

    def test_tolerance_that_accepts_zeros_is_ignored(self):
        row = self.check_candidate(torch.zeros_like, atol=1.0, rtol=0.0)
        assert row.verdict == "wrong"
        assert "ignored" in row.failure.hint


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda x: x[100], "the reference failed"),
        (lambda x: x * math.nan, "all NaN"),
        (lambda x: x * random.uniform(1, 1e6) ** 2, "from run to run"),
        (lambda x: (x + 1e9) - 1e9 + x * 1e-3, "would pass"),
    ],
)
def test_unusable_reference_gives_invalid_problem(device, reference, cause):
    row = kg.check(reference, reference, [kg.random((64, 64))], device=device)
    assert row.verdict == "invalid_problem"
    assert cause in row.detail


def test_all_zero_reference_is_valid(device):
    assert kg.check(lambda x: x - x, torch.zeros_like, [kg.random((64, 64))], device=device)
    assert not kg.check(lambda x: x - x, lambda x: x * 1e-20, [kg.random((64, 64))], device=device)


def test_bit_cast_disables_float64_run_with_note(device):
    def truncate_mantissa(x):
        return (x.view(torch.int32) & -256).view(torch.float32)

    row = kg.check(truncate_mantissa, truncate_mantissa, [kg.random((64, 64))], device=device)
    assert row
    assert "aten::view reinterprets floating-point values as int32" in row.notes[0]

"""Faults that show only in what a caller does around a call."""

import itertools

import pytest
import torch

import kernelgate as kg

INPUTS = [kg.random((48, 64))]


def test_reused_output_needs_declaration(device):
    buffer = torch.empty(48, 64, device=device)
    row = kg.check(torch.cos, lambda x: torch.cos(x, out=buffer), INPUTS, device=device)
    assert (row.failure.kind, "static_outputs" in row.failure.hint) == ("static_output", True)
    assert kg.check(torch.cos, lambda x: torch.cos(x, out=buffer), INPUTS, device=device, assumes="static_outputs")


def test_reused_output_that_never_changes_passes(device):
    positions = torch.arange(64, device=device)
    assert kg.check(lambda x: (x * 2, positions.clone()), lambda x: (x + x, positions), INPUTS, device=device)


def test_view_is_not_copy(device):
    row = kg.check(lambda x: x.t().contiguous(), torch.t, INPUTS, device=device)
    assert row.failure.kind == "aliased_input"
    assert kg.check(torch.t, lambda x: x.t().contiguous(), INPUTS, device=device)
    assert kg.check(torch.neg, torch.neg_, INPUTS, device=device, clobbers=0)


def make_doubling(backward):
    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)

    Doubling.backward = staticmethod(lambda context, gradient: backward(gradient))
    return lambda x: Doubling.apply(x)


def read_with_unit_column_stride(gradient):
    if gradient.stride(1) == 0:
        return gradient
    return gradient.as_strided(gradient.shape, (gradient.stride(0), 1))


def read_without_broadcast(gradient):
    return gradient if min(gradient.stride()) > 0 else torch.zeros_like(gradient)


@pytest.mark.parametrize(
    ("read_gradient", "trial"), [(read_with_unit_column_stride, "transposed"), (read_without_broadcast, "expanded")]
)
def test_output_gradient_has_other_strides(device, read_gradient, trial):
    kernel = make_doubling(lambda gradient: 2 * read_gradient(gradient))
    row = kg.check(lambda x: 2 * x, kernel, INPUTS, device=device, passes="backward")
    assert row.failure.trial == f"{trial}-gradient:0"


def test_overwritten_output_gradient_needs_declaration(device):
    arguments = (lambda x: 2 * x, make_doubling(lambda gradient: gradient.mul_(2)), INPUTS)
    row = kg.check(*arguments, device=device, passes="backward")
    assert (row.failure.kind, "clobbers grad_output" in row.failure.hint) == ("input_overwritten", True)
    declared = kg.check(*arguments, device=device, passes="backward", clobbers="grad_output")
    assert (declared.verdict, declared.notes) == ("correct", ["clobbers grad_output[0]"])


@pytest.mark.parametrize("shape", [(1,), (8,), (64, 64)])
@pytest.mark.parametrize("phase", [0, 7, 13])
def test_one_slightly_wrong_call_in_twenty_fails_when_timed(device, shape, phase):
    call_indices = itertools.count(-40)

    def add_one(x):
        index = next(call_indices)
        return (x + 1) * (1.001 if index >= 0 and index % 20 == phase else 1)

    report = kg.compare(lambda x: x + 1, add_one, [kg.random(shape)], device=device, warmup=40, repeats=4)
    assert report.rows[0].detail.startswith("right when checked, but when timed")


def test_unknown_assumption_is_refused():
    with pytest.raises(kg.UsageError, match="finite_inputs"):
        kg.check(torch.neg, torch.neg, INPUTS, assumes="finite_input")


@pytest.mark.gpu
def test_current_stream_is_not_default_and_is_restored():
    streams = set()

    def negate(x):
        streams.add(torch.cuda.current_stream())
        return -x

    assert kg.check(torch.neg, negate, INPUTS, device="cuda")
    assert torch.cuda.default_stream() not in streams
    assert torch.cuda.current_stream() == torch.cuda.default_stream()

"""Runs the gate and its two common alternatives, `assert_close` and `allclose`, on a corpus entry."""

import functools
from typing import NamedTuple

import torch

import kernelgate as kg

REJECTIONS = ("wrong", "crashed", "timed_out")
FATAL_TIMEOUT_S = 5


class Judgement(NamedTuple):
    verdict: str
    detail: str

    def matches_label(self, right):
        """Verdicts such as `invalid_problem` and `harness_error` match neither label."""
        return self.verdict == "correct" if right else self.verdict in REJECTIONS


def run_gate(entry, seed, device):
    if callable(entry.inputs):
        inputs = functools.partial(entry.inputs, entry.dtype, device)
    else:
        inputs = [kg.random(shape, entry.dtype) for shape in entry.inputs]
    options = {"inputs": inputs, "seed": seed, "device": device}
    if entry.backward:
        options["passes"] = ["backward"]
    if entry.precision:
        options["precision"] = entry.precision
    if entry.fatal:
        options.update(isolate=True, timeout=FATAL_TIMEOUT_S)
    try:
        if entry.timed:
            (row,) = kg.compare(entry.reference, {entry.kernel: entry.make_candidate()}, repeats=200, **options).rows
        else:
            row = kg.check(entry.reference, entry.make_candidate(), **options)
    finally:
        if entry.undo:
            entry.undo()
    return Judgement(row.verdict, row.detail)


def compute_outputs(entry, function, arguments, seed):
    if not entry.backward:
        out = function(*arguments)
        return list(out) if isinstance(out, tuple) else [out]
    leaves = [a.detach().requires_grad_(a.is_floating_point()) for a in arguments]
    out = function(*leaves)
    torch.manual_seed(seed + 1)
    upstream = torch.randn(out.shape, device=out.device).to(out.dtype)
    return list(torch.autograd.grad(out, [a for a in leaves if a.requires_grad], upstream))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected)


def assert_kernelbench_allclose(actual, expected):
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        tolerance = 1e-2 if expected_tensor.dtype.itemsize <= 2 else 1e-4
        if actual_tensor.shape != expected_tensor.shape or not torch.allclose(
            expected_tensor, actual_tensor, atol=tolerance, rtol=tolerance
        ):
            raise AssertionError("not close")


PEERS = {"assert_close": assert_close, "allclose": assert_kernelbench_allclose}


def run_peers(entry, seed, device):
    """Call the reference, then the candidate, once on the same tensors. Any exception counts as a rejection."""
    if entry.fatal:
        return dict.fromkeys(PEERS, Judgement("crashed", "not run: it would end or hang the test process"))
    torch.manual_seed(seed)
    arguments = entry.draw_inputs(device)
    expected = compute_outputs(entry, entry.reference, arguments, seed)
    try:
        actual = compute_outputs(entry, entry.make_candidate(), arguments, seed)
    except Exception as error:
        return dict.fromkeys(PEERS, Judgement("crashed", str(error)))
    finally:
        if entry.undo:
            entry.undo()
    if device == "cuda":
        torch.cuda.synchronize()

    def run_comparison(compare):
        try:
            compare(actual, expected)
        except Exception as error:
            return Judgement("wrong", str(error))
        return Judgement("correct", "")

    return {name: run_comparison(compare) for name, compare in PEERS.items()}

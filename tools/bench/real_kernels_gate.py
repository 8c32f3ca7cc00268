"""Runs the default gate on a `Kernel`, as a user would call it."""

from typing import Any, NamedTuple

import bench_support  # noqa: F401 (adds the build to sys.path)
from real_kernels import Function, Kernel

import kernelgate as kg

REJECTIONS = ("wrong", "crashed", "timed_out", "compile_error")


class Judgement(NamedTuple):
    verdict: str
    detail: str
    declarations: dict[str, Any]


def run_gate(kernel: Kernel, candidate: Function, device: str, seed: int, declarations: dict[str, Any]) -> Judgement:
    inputs = [kg.random(x.shape, x.dtype, range=x.range, requires_grad=x.requires_grad) for x in kernel.inputs]
    passes = "backward" if kernel.is_backward else "forward"
    try:
        row = kg.check(kernel.reference, candidate, inputs, device=device, seed=seed, passes=passes, **declarations)
    except kg.UsageError as error:
        return Judgement("usage_error", str(error), declarations)
    except kg.DeviceError as error:
        return Judgement("crashed", str(error), declarations)
    return Judgement(str(row.verdict), " ".join(row.detail.split()), declarations)


def check_unmutated(kernel: Kernel, device: str, seed: int) -> Judgement:
    """Check without declarations, and again with `kernel.declarations` if the verdict is not `correct`."""
    judgement = run_gate(kernel, kernel.candidate, device, seed, {})
    if judgement.verdict != "correct" and kernel.declarations:
        return run_gate(kernel, kernel.candidate, device, seed, kernel.declarations)
    return judgement

"""The corpus's entry type, and the helpers that build entries and kernels."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import torch

f64, f32, f16, bf16 = torch.float64, torch.float32, torch.float16, torch.bfloat16
ALL_DTYPES = (f32, f16, bf16, f64)
HALF_DTYPES = (f16, bf16)
CPU, GPU = ("cpu",), ("cuda",)


@dataclass(frozen=True)
class Stateful:
    """A kernel that keeps state between calls. `make` creates a fresh one for each evaluation."""

    make: Callable


@dataclass(frozen=True)
class Entry:
    op: str
    kernel: str
    right: bool
    dtype: torch.dtype
    reference: Callable
    candidate: Callable | Stateful
    inputs: list | Callable  # Shapes of N(0, 1) tensors, or a function of the dtype and the device.
    devices: tuple = CPU + GPU
    backward: bool = False
    precision: str | None = None
    timed: bool = False  # The fault shows only while the kernel is timed.
    fatal: bool = False  # It ends or hangs its process.
    undo: Callable | None = None  # Restores the global state that the kernel changes.
    package: str | None = None
    hard: str | None = None  # The category, if comparing values is known to misjudge this case.
    # Set if the gate rejects this right kernel: the declaration that its detail must suggest. The benchmark counts such
    # a kernel as misjudged.
    resolved_by: str | None = None

    @property
    def name(self):
        return f"{self.op}/{self.kernel}/{str(self.dtype).removeprefix('torch.')}"

    @property
    def missing_package(self):
        return self.package if self.package and not importlib.util.find_spec(self.package) else None

    def make_candidate(self):
        return self.candidate.make() if isinstance(self.candidate, Stateful) else self.candidate

    def draw_inputs(self, device):
        if callable(self.inputs):
            return self.inputs(self.dtype, device)
        return [torch.randn(shape, device=device).to(self.dtype) for shape in self.inputs]


def make_entries(op, reference, inputs, *, right=None, wrong=None, dtypes=(f32,), **options):
    return [
        Entry(op, kernel, label, dtype, reference, candidate, inputs, **options)
        for label, kernels in ((True, right), (False, wrong))
        for kernel, candidate in (kernels or {}).items()
        for dtype in dtypes
    ]


def wrap_in_dtype(dtype, function):
    """Return `function` computed in at least `dtype` and rounded once, as most GPU kernels are."""

    def call_widened(*arguments):
        wide = [
            a.to(torch.promote_types(a.dtype, dtype)) if torch.is_tensor(a) and a.is_floating_point() else a
            for a in arguments
        ]
        return function(*wide).to(arguments[0].dtype)

    return call_widened


def wrap_in_float32(function):
    return wrap_in_dtype(f32, function)


def wrap_in_float64(function):
    return wrap_in_dtype(f64, function)


def corrupt_output(function, index, change):
    """Return `function` with `change` applied to `output[index]`."""

    def call_and_corrupt(*arguments):
        out = function(*arguments).clone()
        out[index] = change(out[index])
        return out

    return call_and_corrupt


def zero_output(function, index):
    return corrupt_output(function, index, torch.zeros_like)


def make_normal_factory(mean, deviation, *shapes):
    return lambda dtype, device: [(torch.randn(s, device=device) * deviation + mean).to(dtype) for s in shapes]

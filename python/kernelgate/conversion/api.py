"""The entry points of the conversion: `kg.convert`, and an ungated variant for internal callers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import torch

from .._api.inputs import Inputs
from .._base.definitions import Function
from .._base.errors import Unsupported
from .._suites.validation import validate_choice
from .._torch_support.argument_tree import find_leaves
from .converted import ConvertedModule, KernelSelection, ProgramDispatcher
from .example_runs import is_interpreter_active, trace_example
from .pipeline import NOTHING_TO_CONVERT, assign_kernel_names, convert_cases
from .report import ConversionReport

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    """The keywords that `kg.convert` shares with `kg.compare`."""

    name: str
    seed: int
    device: str | torch.device
    stress: bool
    warmup: int | Literal["auto"]
    repeats: int | Literal["auto"]
    method: Literal["auto", "cupti", "event"]
    cache: Literal["cold", "warm"]


def convert(
    model: Function,
    inputs: Inputs,
    *,
    kwargs: Mapping[str, Any] | None = None,
    timed: bool = True,
    **options: Unpack[Options],
) -> tuple[ConvertedModule, ConversionReport]:
    """Return a module that computes `model` with Triton kernels, and a report of which kernels were kept.

    The report is false if no kernel was kept. `report.reason` then explains why, and the module only calls `model`.
    With `timed=False`, every kernel that passes the gate is kept.
    """
    for key in options:
        validate_choice("keyword", key, [*Options.__annotations__, "kwargs", "timed"])
    return convert_cases(model, {"": inputs}, kwargs or {}, timed, options)


def convert_ungated(model: Function, arguments: Sequence[Any]) -> ConvertedModule:
    """Convert `model` with every kernel, for a caller that gates the result itself.

    Raises `Unsupported` if `model` cannot be traced on `arguments` or has no convertible op.
    """
    tensors = [tensor for _, tensor in find_leaves(list(arguments), "", torch.Tensor)]
    is_interpreter_active("cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu")
    snapshot, program = trace_example(model, arguments, [], None)
    if isinstance(program, str) or not program.uses:
        raise Unsupported(program if isinstance(program, str) else NOTHING_TO_CONVERT)
    selection = KernelSelection(assign_kernel_names([program]), gated_calls={tuple(program.trace.calls)})
    return ConvertedModule(ProgramDispatcher(model, selection, snapshot, [program]))

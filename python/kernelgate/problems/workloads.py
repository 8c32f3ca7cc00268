"""A workload file: the cases of one definition."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from .. import _core
from .._base.definitions import Tolerance
from .._base.errors import UsageError
from .definition import Definition
from .dialect import Dialect, unwrap_workload
from .document import Field, read_values
from .inputs import InputReader, InputSource, evaluate_shape

MAX_CASE_COUNT = 100_000

_KEYS = ("uuid", "axes", "inputs", "tolerance", "perf_baseline", "description")
_TOLERANCE_KEYS = ("max_atol", "max_rtol", "required_matched_ratio", "max_error_cap", "allow_negative_inf")
# The defaults for atol, rtol and the error cap, if a workload states only part of a tolerance.
_DEFAULT_TOLERANCE = (0.01, 0.01, None)
_TRITON_EVAL_TOLERANCES = {
    torch.float64: (2**-16, 2**-10, 0.01),
    torch.float32: (2**-16, 2**-10, 0.01),
    torch.float16: (2**-9, 2**-9, 0.1),
    torch.bfloat16: (2**-6, 2**-6, 1.0),
    torch.float8_e4m3fn: (2**-4, 2**-2, 1.0),
    torch.float8_e5m2: (2**-3, 2**-1, 0.1),
}


@dataclass(frozen=True)
class Case:
    uuid: str
    workload_axes: dict[str, int]  # The axes that the workload sets.
    axes: dict[str, int]  # All axes, including constants and computed ones.
    sources: dict[str, InputSource]
    dtype: torch.dtype
    tolerance: Tolerance | None


def read_workloads(path: Path) -> list[Field]:
    """Return the workloads of a JSONL file or of a JSON array."""
    values = read_values(path)
    lines = values[0].get_items() if len(values) == 1 and isinstance(values[0].value, list) else values
    if not lines:
        values[0].raise_error("there are no workloads")
    if len(lines) > MAX_CASE_COUNT:
        raise UsageError(f"{path}: {len(lines):,} workloads, which is over the limit of {MAX_CASE_COUNT:,} cases")
    for line in lines:
        if not isinstance(line.value, dict):
            line.raise_expectation_error("a workload, which is an object")
    return lines


def resolve_axes(definition: Definition, field: Field) -> tuple[dict[str, int], dict[str, int]]:
    stated = {name: value.read_integer() for name, value in field.get_entries().items()}
    if definition.root["axes"].is_present:
        field.check_keys(definition.axes)
    for name in definition.variables:
        if name not in stated:
            field[name].raise_expectation_error("a whole number, since the definition leaves this axis to the workload")
    axes = definition.constants | stated
    for name, expression in definition.expressions.items():
        try:
            axes[name] = _core.evaluate_integer_expression(expression, axes)
        except UsageError as error:
            field.raise_error(f"the axis {name!r}: {error}")
        if stated.get(name, axes[name]) != axes[name]:
            field[name].raise_error(f"the definition computes this axis as {expression}, which is {axes[name]}")
    for constraint in definition.constraints:
        try:
            holds = not constraint.holds or constraint.holds(axes)
        except UsageError as error:
            field.raise_error(f"the constraint {constraint.text!r}: {error}")
        if not holds:
            field.raise_error(f"these axes violate the definition's constraint {constraint.text!r}")
    workload_axes = {
        name: stated[name]
        for name in dict.fromkeys([*definition.axes, *sorted(stated)])
        if name in stated and name not in definition.expressions and stated[name] != definition.constants.get(name)
    }
    return workload_axes, axes


def _read_tolerance(field: Field, definition: Definition, dtype: torch.dtype) -> Tolerance | None:
    field.check_keys(_TOLERANCE_KEYS, definition.dialect.refuses_unknown_keys)
    atol, rtol, ratio, cap = (
        field[key].read_number(0) if field[key].is_present else None for key in _TOLERANCE_KEYS[:4]
    )
    if ratio is not None and ratio > 1:
        field["required_matched_ratio"].raise_expectation_error("a ratio from 0 to 1")
    if field["allow_negative_inf"].is_present:
        field["allow_negative_inf"].read_boolean()
    # A dialect's default tolerance must not loosen the gate for a workload that states none.
    if atol is None and rtol is None:
        return None
    defaults: tuple[float, float, float | None] = _DEFAULT_TOLERANCE
    if definition.dialect is Dialect.TRITON_EVAL:
        outputs = [output.dtype for output in definition.outputs if output.dtype and output.dtype.is_floating_point]
        defaults = _TRITON_EVAL_TOLERANCES.get(max(outputs or [dtype], key=lambda kind: kind.itemsize), defaults)
    return Tolerance(
        defaults[0] if atol is None else atol,
        defaults[1] if rtol is None else rtol,
        0.99 if ratio is None else ratio,
        defaults[2] if cap is None else cap,
    )


def _select_case_dtype(sources: dict[str, InputSource]) -> torch.dtype:
    """Return the dtype that the row shows: that of the first floating-point tensor, or else of the first tensor."""
    dtypes = [source.dtype for source in sources.values() if source.dtype and source.dtype != torch.float4_e2m1fn_x2]
    return next((dtype for dtype in dtypes if dtype.is_floating_point), dtypes[0] if dtypes else torch.float32)


def read_case(line: Field, index: int, definition: Definition, reader: InputReader) -> Case:
    workload = unwrap_workload(line)
    workload.check_keys(_KEYS, definition.dialect.refuses_unknown_keys)
    workload_axes, axes = resolve_axes(definition, workload["axes"])
    inputs = workload["inputs"]
    # triton-eval ignores inputs that the definition lacks, but a misspelt name would leave the real one random.
    inputs.check_keys([declared.name for declared in definition.inputs], definition.dialect is not Dialect.TRITON_EVAL)
    sources = {
        declared.name: reader.read_input(declared, inputs[declared.name], axes) for declared in definition.inputs
    }
    for output in definition.outputs:
        evaluate_shape(output, axes, workload["axes"])
    dtype = _select_case_dtype(sources)
    uuid = str(workload["uuid"].value) if workload["uuid"].is_present else f"case-{index + 1}"
    return Case(uuid, workload_axes, axes, sources, dtype, _read_tolerance(workload["tolerance"], definition, dtype))

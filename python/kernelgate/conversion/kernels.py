"""Generates the source of a fusion group's Triton kernel, its launcher and its eager fallback."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import launchers
from .expressions import find_called_functions, get_expression
from .fusion import FusionGroup
from .graph import Operation, Trace, Variable
from .literals import format_float

_NAME_PLACEHOLDER = "\0"  # A kernel's name is substituted last, because it must be unique within the generated module.

_ELEMENTWISE = """\
@triton.jit
def \0_kernel(
    {pointers},
    {layouts},
    count, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    in_bounds = index < count
{body}
"""

_SOFTMAX = """\
@triton.jit
def \0_kernel(
    x_ptr, out_ptr, row_layout, column_stride, height, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WHOLE_ROWS: tl.constexpr, INDEX: tl.constexpr,
):
    row = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :].to(INDEX)
    x_ptr += compute_offsets(row, row_layout)
    out_ptr += row * width
    if WHOLE_ROWS:
        in_bounds = (row < height) & (column < width)
        x = tl.load(x_ptr + column * column_stride, mask=in_bounds, other=float("-inf")).to(tl.float32)
        weights = exp(x - tl.max(x, axis=1)[:, None])
        tl.store(out_ptr + column, weights * (1.0 / tl.sum(weights, axis=1))[:, None], mask=in_bounds)
    else:
        # The first pass computes a running maximum, and the sum of exponentials relative to it.
        row_max = tl.full((ROWS, 1), float("-inf"), tl.float32)
        total = tl.full((ROWS, 1), 0.0, tl.float32)
        start = tl.full((), 0, INDEX)
        while start < width:
            in_bounds = (row < height) & (start + column < width)
            x = tl.load(x_ptr + (start + column) * column_stride, mask=in_bounds, other=float("-inf")).to(tl.float32)
            new_max = tl.maximum(row_max, tl.max(x, axis=1)[:, None])
            shift = tl.where(new_max == float("-inf"), 0.0, new_max)  # Avoids -inf - -inf on a masked prefix.
            total = total * exp(row_max - shift) + tl.sum(exp(x - shift), axis=1)[:, None]
            row_max = new_max
            start += COLUMNS
        # The second pass runs backwards, because the end of the row is the most likely to still be cached.
        while start > 0:
            start -= COLUMNS
            in_bounds = (row < height) & (start + column < width)
            x = tl.load(x_ptr + (start + column) * column_stride, mask=in_bounds).to(tl.float32)
            tl.store(out_ptr + start + column, exp(x - row_max) * (1.0 / total), mask=in_bounds)
"""

_SOFTMAX_LAUNCHER = """\
def \0_eager(x):
    return torch.softmax(x, -1{dtype_argument})


triton_\0 = SoftmaxLauncher(\0_kernel, \0_eager, [{dtype}])
"""


@dataclass(frozen=True)
class Kernel:
    """Generated source that is independent of shapes, so groups with the same ops and dtypes compare equal."""

    name: str
    triton_text: str
    launcher_text: str

    def format_sources(self, name: str) -> tuple[str, str]:
        """Return the source of the Triton kernel, and that of the eager fallback with the launcher."""
        return self.triton_text.replace(_NAME_PLACEHOLDER, name), self.launcher_text.replace(_NAME_PLACEHOLDER, name)

    def get_launcher(self) -> launchers.ElementwiseLauncher:
        return _load_launcher(
            "\n\n".join([*find_called_functions(self.triton_text), *self.format_sources(self.name)]), self.name
        )


def execute_source(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Execute `source` in `namespace`, and register it in `linecache` so that Triton and tracebacks can read it."""
    filename = f"<converted {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    return namespace


@functools.cache
def _load_launcher(source: str, name: str) -> launchers.ElementwiseLauncher:
    launcher: launchers.ElementwiseLauncher = execute_source(source, dict(vars(launchers)))[f"triton_{name}"]
    return launcher


def _make_kernel_name(operations: Sequence[Operation]) -> str:
    words: list[str] = []
    for previous, operation in zip([None, *operations], operations, strict=False):
        is_self_gated = (
            previous and previous.name == "sigmoid" and {*previous.operands, previous.result} == {*operation.operands}
        )
        if is_self_gated and operation.name == "mul" and len({*operation.operands}) == 2:
            words[-1] = "silu"
        else:
            words.append(operation.name)
    return "_".join(words if len(words) <= 4 else [*words[:3], f"and_{len(words) - 3}_more"])


def _format_scalar(value: float) -> str:
    # Triton would treat a literal outside the normal range of float32 as float64.
    rounded = torch.tensor(value, dtype=torch.float64, device="cpu").float().item()
    return format_float(value if 1e-37 < abs(value) < 1e38 else rounded)


def _format_statement(operation: Operation, names: dict[Variable, str]) -> str:
    operands = [names[value] if isinstance(value, Variable) else _format_scalar(value) for value in operation.operands]
    if operation.alpha != 1:
        operands[1] = f"{_format_scalar(operation.alpha)} * {operands[1]}"
    return f"{names[operation.result]} = {get_expression(operation.name).format(*operands)}"


def _indent_lines(lines: Sequence[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _generate_elementwise_kernel(group: FusionGroup, trace: Trace) -> Kernel:
    temporaries = [v for step in group.steps for v in step.defines if v not in group.outputs]
    variables_by_prefix = {"x": list(group.inputs), "t": temporaries, "out": group.outputs}
    names = {
        variable: f"{prefix}{index}"
        for prefix, variables in variables_by_prefix.items()
        for index, variable in enumerate(variables)
    }
    inputs, outputs = [names[v] for v in group.inputs], [names[v] for v in group.outputs]

    def format_address(name: str) -> str:
        return f"{name}_ptr + compute_offsets(index, {name}_layout)"

    loads = [f"{name} = tl.load({format_address(name)}, mask=in_bounds).to(tl.float32)" for name in inputs]
    stored = [*(names[variable] for variable in group.updates), *outputs]
    stores = [f"tl.store({format_address(name)}, {name}, mask=in_bounds)" for name in stored]
    kernel = _ELEMENTWISE.format(
        pointers=", ".join(f"{name}_ptr" for name in (*inputs, *outputs)),
        layouts=", ".join(f"{name}_layout" for name in (*inputs, *outputs)),
        body=_indent_lines([*loads, *(_format_statement(operation, names) for operation in group.operations), *stores]),
    )
    # The fallback replays the model's own calls, so the gate also verifies that they were recognized correctly.
    calls = [trace.substitute_names(step.code, names.__getitem__) for step in group.steps]
    eager = f"def \0_eager({', '.join(inputs)}):\n{_indent_lines([*calls, 'return ' + (', '.join(outputs) or '()')])}\n"
    settings = str([layout.dtype for layout in group.inputs.values()])
    if group.updates:
        settings += f", updates={[list(group.inputs).index(variable) for variable in group.updates]}"
    launcher = f"{eager}\n\ntriton_\0 = ElementwiseLauncher(\0_kernel, \0_eager, {settings})\n"
    return Kernel(_make_kernel_name(group.operations), kernel, launcher)


def generate_kernel(group: FusionGroup, trace: Trace) -> Kernel:
    if group.operations[0].name != "softmax":
        return _generate_elementwise_kernel(group, trace)
    (layout,), dtype = group.inputs.values(), group.operations[0].dtype
    dtype_argument = f", dtype={dtype}" * (dtype != layout.dtype)
    return Kernel("softmax", _SOFTMAX, _SOFTMAX_LAUNCHER.format(dtype=layout.dtype, dtype_argument=dtype_argument))

"""Reads candidates that consist of one Python file."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .. import _core
from .._base.definitions import Kernel, Location
from .._base.errors import CompileError, UsageError
from .._suites.validation import validate_assumptions
from .source_cache import import_candidate_file

Parsed = TypeVar("Parsed")


def get_callable(module: object, name: str, file: object) -> Any:
    found = getattr(module, name, None)
    if not callable(found):
        raise CompileError(f"{file} does not define {name}")
    return found


def parse_statements(source: str | bytes) -> list[ast.stmt]:
    """Parse `source` without running it. Return [] on a syntax error, which importing the file reports later."""
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def _read_assignment(
    statements: list[ast.stmt], name: str, parse: Callable[[Any], Parsed], file: object
) -> Parsed | None:
    for node in statements:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            try:
                value = ast.literal_eval(node.value)
            except (ValueError, TypeError):
                value = ast.unparse(node.value)  # Such as `torch.bfloat16`.
            try:
                return parse(value)
            except UsageError as error:
                raise UsageError(f"{file}:{node.lineno}: {name}: {error}") from None
    return None


def read_declarations(statements: list[ast.stmt], file: object) -> dict[str, Any]:
    """Return the fields of a `Kernel` that top-level assignments declare, without importing the file."""
    precision = _read_assignment(
        statements, "KERNELGATE_PRECISION", lambda value: _core.normalize_precision_name(str(value)), file
    )
    assumptions = _read_assignment(statements, "KERNELGATE_ASSUMES", validate_assumptions, file)
    return {"precision": precision or "full", "assumptions": assumptions or []}


def _count_required_parameters(statements: list[ast.stmt], function: str) -> int | None:
    for node in reversed(statements):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            return len(node.args.posonlyargs) + len(node.args.args) - len(node.args.defaults)
    return None


def read_python_candidate(path: Path, op: str, inputs: int, outputs: int) -> Kernel:
    statements = parse_statements(_core.read_file(str(path)))
    return Kernel(
        op,
        path.stem,
        load=lambda: get_callable(import_candidate_file(path), "run", path),
        location=Location(str(path), 1),
        writes_outputs=outputs > 0 and _count_required_parameters(statements, "run") == inputs + outputs,
        holds_tensors=False,
        takes_strides=False,
        **read_declarations(statements, path),
    )


def disambiguate_kernel_names(kernels: Sequence[Kernel]) -> None:
    """Prefix duplicate kernel names with their directory's name, or use the full path if they still collide."""
    files = [Path(kernel.location.file) for kernel in kernels]
    for file in files:
        if files.count(file) > 1:
            raise UsageError(f"--candidate {file} is given twice")
    for longer in (lambda file: f"{file.parent.name}/{file.stem}", str):
        names = ["reference", *(kernel.name for kernel in kernels)]
        for kernel, file in zip(kernels, files, strict=True):
            if names.count(kernel.name) > 1:
                kernel.name = longer(file)

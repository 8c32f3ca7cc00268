"""Detects which of the three dialects a definition and its workloads use."""

from __future__ import annotations

import enum

from .. import _core
from .._base.errors import UsageError
from .document import Field

OVERRIDE_KEYS = ("shape", "shapes", "dtype", "distribution", "range", "fill")


class Dialect(enum.Enum):
    TRITON_EVAL = "triton-eval"
    FLASHINFER = "flashinfer-bench"
    SOL = "sol-execbench"

    @property
    def refuses_unknown_keys(self) -> bool:
        return self is Dialect.TRITON_EVAL


def unwrap_workload(line: Field) -> Field:
    return line["workload"] if line["workload"].is_present else line


def choose_dialect(requested: str, definition: Field, lines: list[Field]) -> tuple[Dialect, str]:
    """Return the dialect and the reason for choosing it."""
    if requested != "auto":
        names = [dialect.value for dialect in Dialect]
        if requested not in names:
            raise UsageError(
                f"--dialect: unknown name {requested!r}; {_core.format_suggestion(requested, ['auto', *names])}"
            )
        return Dialect(requested), "chosen with --dialect"
    if any("workload" in line for line in lines):
        return Dialect.FLASHINFER, "the workloads are wrapped in traces"

    inputs = [field for line in lines for field in line["inputs"].get_entries().values()]
    if any(key in field for field in inputs for key in OVERRIDE_KEYS):
        return Dialect.TRITON_EVAL, "the workloads carry shapes, dtypes or distributions"
    fits_triton_eval = not any(key in definition for key in ("tags", "constraints", "hf_id"))
    fits_triton_eval &= not any(field["type"].value == "safetensors" for field in inputs)
    fits_sol = all(key in definition for key in ("name", "axes", "outputs", "reference"))
    fits_sol &= all("uuid" in line and line["axes"].is_present for line in lines)
    if fits_triton_eval and not fits_sol:
        return Dialect.TRITON_EVAL, "the files leave out fields that the other dialects require"
    return Dialect.SOL, "the workloads are not wrapped and carry no shapes"

"""The conversion report: which kernels were kept or rejected, which ops were not converted, and why."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import _core
from .._api.results import Report, Row
from .._base.text import escape_unprintable

Status = Literal["kept", "slower", "rejected"]

_MAX_SLOWDOWN = 1.02
_MAX_LISTED_SUBMODULES = 6


def is_slower(speedup_upper_bound: float) -> bool:
    """Return whether even the upper bound of a speedup's confidence interval is a slowdown of more than 2%."""
    return speedup_upper_bound * _MAX_SLOWDOWN < 1


@dataclass
class GateResult:
    """The result for one kernel on one combination of input layouts, or for the whole model on one case."""

    name: str
    inputs: str
    status: Status
    reason: str
    row: Row
    count: int = 1
    places: list[str] = field(default_factory=list)  # Locations in the model's source, as FILE:LINE.

    @classmethod
    def from_row(cls, name: str, inputs: str, row: Row) -> GateResult:
        if not row:
            return cls(name, inputs, "rejected", f"{row.verdict}: {row.detail}".partition("\n")[0], row)
        if row.speedup and is_slower(row.speedup.high):
            return cls(name, inputs, "slower", "more than 2% slower than the original ops", row)
        return cls(name, inputs, "kept", "", row)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "row": self.row.to_dict()}

    def format_cells(self) -> list[str]:
        row, speedup = self.row, self.row.speedup
        error = "" if row.max_abs_error is None else f"{row.max_abs_error:.1e}"
        times = ["" if time is None else f"{time:.1f} µs" for time in (row.time_us, row.baseline_time_us)]
        speedup_text = f"{speedup.value:.2f}× ({speedup.low:.2f}–{speedup.high:.2f})" if speedup else ""
        return [self.name, self.inputs, str(self.count), self.status, error, *times, speedup_text]


@dataclass
class UnconvertedOp:
    op: str
    count: int
    reason: str


def _format_table(title: str, results: Sequence[GateResult]) -> list[str]:
    heading = [title, "inputs", "uses", "status", "max error", "time", "original", "speedup"]
    rows = [[escape_unprintable(cell) for cell in result.format_cells()] for result in results]
    lines = _core.format_table(heading, rows).splitlines()
    reasons = [
        " ".join([result.name, *(f"({location})" for location in result.places[:1])]) + f": {result.reason}"
        for result in results
        if result.reason
    ]
    return [*lines, *(f"  - {reason}" for reason in reasons), ""] if results else []


@dataclass(repr=False)
class ConversionReport:
    """Prints as tables. It is true if the converted module uses at least one kernel."""

    name: str
    device: str
    interpreted: bool
    kernels: list[GateResult] = field(default_factory=list)
    whole: list[GateResult] = field(default_factory=list)
    left_alone: list[UnconvertedOp] = field(default_factory=list)
    untraced: dict[str, str] = field(default_factory=dict)  # Why tracing failed, by case name.
    submodules: list[str] = field(default_factory=list)  # The converted submodules, if the model is untraceable.
    reason: str = ""  # Why no kernel is used.
    source: str = ""

    @property
    def kept(self) -> list[GateResult]:
        return [kernel for kernel in self.kernels if self and kernel.status == "kept"]

    @property
    def results(self) -> Report:
        """The gate's rows, as `kg.compare` reports them."""
        rows = [result.row for result in (*self.kernels, *self.whole)]
        return Report(rows, rows[0]._environment if rows else {})

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            **vars(self),
            "kernels": [result.to_dict() for result in self.kernels],
            "whole": [result.to_dict() for result in self.whole],
            "left_alone": [dataclasses.asdict(entry) for entry in self.left_alone],
        }

    def __bool__(self) -> bool:
        return not self.reason

    def __repr__(self) -> str:
        device_text = f"{self.device}, in Triton's interpreter: gated, not timed" if self.interpreted else self.device
        lines = [
            f"{self.name} on {device_text}",
            "",
            *_format_table("kernel", self.kernels),
            *_format_table("whole model", self.whole),
        ]
        ops_by_reason: dict[str, list[str]] = {}
        for entry in self.left_alone:
            ops_by_reason.setdefault(entry.reason, []).append(entry.op + f" ×{entry.count}" * (entry.count > 1))
        lines += [f"Left alone ({reason}): {', '.join(ops)}" for reason, ops in ops_by_reason.items()]
        cases_by_reason = {
            reason: [c for c, r in self.untraced.items() if r == reason] for reason in self.untraced.values()
        }
        for reason, cases in cases_by_reason.items():
            if reason != self.reason:
                lines.append(f"On {', '.join(filter(None, cases)) or 'these inputs'}, {reason}")
        if self and self.submodules:
            more = f" and {len(self.submodules) - _MAX_LISTED_SUBMODULES} more" * (
                len(self.submodules) > _MAX_LISTED_SUBMODULES
            )
            lines.append(f"Converted submodules: {', '.join(self.submodules[:_MAX_LISTED_SUBMODULES])}{more}")
        if self:
            lines.append(
                f"Kept {len(self.kept)} of {len(self.kernels)}. Calls that require gradients run the original ops."
            )
        else:
            lines.append(f"Nothing was converted: {self.reason}")
        return "\n".join(map(escape_unprintable, lines))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

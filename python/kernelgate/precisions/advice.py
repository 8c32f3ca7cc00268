"""Recommends one runtime and precision for all cases of a model."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..runtimes.precision import Precision
from .cells import BASELINE, Cell

_MIN_SPEEDUP = 1.02  # For the lower bound of the confidence interval.
_MIN_HOST_SPEEDUP = 1.05  # Larger, because host times have no confidence interval.
_SPEEDUP_TIE_RATIO = 0.97
_MIN_DEVICE_SPEEDUP_RATIO = 1.2
_MIN_ERROR_RATIO = 4  # An error counts as smaller only if it is smaller by this factor.
_FLOAT32_ERROR = 1e-6  # Relative errors below this count as equal.


class _Candidate(NamedTuple):
    """One runtime and precision that is correct and timed in every case."""

    cells: list[Cell]
    case_speedups: list[float]
    speedup: float
    speedup_low: float
    error: float
    is_launch_bound: bool

    def __str__(self) -> str:
        return f"{self.cells[0].runtime} {self.cells[0].precision}"

    def format_summary(self) -> str:
        max_error = max(math.inf if cell.max_error is None else cell.max_error for cell in self.cells)
        return f"{self.speedup:.2f}× eager fp32, with errors up to {max_error:.2g}"


@dataclass
class Advice:
    """`runtime` and `precision` are None if nothing can be advised."""

    runtime: str | None = None
    precision: Precision | None = None
    speedup: float | None = None
    lines: list[str] = field(default_factory=list)


def _get_sustained_us(cell: Cell) -> float:
    return max(cell.time_us or 0, cell.host_us or 0)


def _make_candidate(cells: list[Cell], baselines: Sequence[Cell]) -> _Candidate:
    case_speedups, lower_bounds, is_launch_bound = [], [], False
    for cell, baseline in zip(cells, baselines, strict=True):
        assert cell.speedup
        if cell.launch_bound or baseline.launch_bound:
            is_launch_bound = True
            case_speedups.append(_get_sustained_us(baseline) / _get_sustained_us(cell))
            lower_bounds.append(case_speedups[-1] * _MIN_SPEEDUP / _MIN_HOST_SPEEDUP)
        else:
            case_speedups.append(cell.speedup.value)
            lower_bounds.append(cell.speedup.low)
    errors = [math.inf if cell.relative_error is None else cell.relative_error for cell in cells]
    speedup_low = statistics.geometric_mean(lower_bounds) if min(lower_bounds) > 0 else 0
    return _Candidate(
        cells,
        case_speedups,
        statistics.geometric_mean(case_speedups),
        speedup_low,
        max(_FLOAT32_ERROR, *errors),
        is_launch_bound,
    )


def _select_best(candidates: Sequence[_Candidate]) -> _Candidate:
    """Return the fastest candidate, unless one that is nearly as fast has a smaller error."""
    fastest = max(candidates, key=lambda candidate: candidate.speedup)
    more_accurate = [
        c
        for c in candidates
        if c.speedup >= _SPEEDUP_TIE_RATIO * fastest.speedup and c.error * _MIN_ERROR_RATIO < fastest.error
    ]
    return min(more_accurate, key=lambda candidate: candidate.error, default=fastest)


def _list_caveats(best: _Candidate) -> list[str]:
    lines = []
    if best.is_launch_bound:
        lines.append("Calls wait on the host, so this compares the longer of each cell's device and host time.")
    if slower := [
        f"{c.case} ({speedup:.2f}×)" for c, speedup in zip(best.cells, best.case_speedups, strict=True) if speedup < 1
    ]:
        lines.append(f"It is slower than eager fp32 on {', '.join(slower)}.")
    if any(cell.scheme and cell.scheme.static and cell.scheme.layers for cell in best.cells):
        lines.append("Its scales are fixed from these inputs: larger ones are clipped, and far smaller ones are lost.")
    return lines


def _describe_launch_bound_candidate(candidates: Sequence[_Candidate], speedup: float) -> list[str]:
    """Name the candidate with the best device speedup, if only its host time prevents it from being advised."""

    def compute_device_speedup(candidate: _Candidate) -> float:
        return statistics.geometric_mean(cell.speedup.value for cell in candidate.cells if cell.speedup)

    fastest = max(candidates, key=compute_device_speedup, default=None)
    if (
        fastest is None
        or not fastest.is_launch_bound
        or fastest.speedup >= speedup
        or compute_device_speedup(fastest) < _MIN_DEVICE_SPEEDUP_RATIO * speedup
    ):
        return []
    return [
        f"{fastest} is {compute_device_speedup(fastest):.2f}× on the device, but {fastest.speedup:.2f}× with the "
        "host's time. A larger batch or a CUDA graph would reduce that overhead."
    ]


def compute_advice(cells: Sequence[Cell], cases: Sequence[str]) -> Advice:
    timed: dict[tuple[str, str], list[Cell]] = {}
    for cell in cells:
        if cell and cell.speedup and not cell.emulated:
            timed.setdefault((cell.runtime, cell.precision), []).append(cell)
    baselines = timed.pop(BASELINE, [])
    if len(baselines) < len(cases):
        return Advice(lines=["No advice: eager fp32 itself was not measured in every case."])
    complete = [_make_candidate(found, baselines) for found in timed.values() if len(found) == len(cases)]
    candidates = [candidate for candidate in complete if candidate.speedup_low > _MIN_SPEEDUP]
    if not candidates:
        keep = "Keep eager fp32: nothing else is correct in every case and clearly faster."
        return Advice(*BASELINE, 1.0, [keep, *_describe_launch_bound_candidate(complete, 1)])
    best = _select_best(candidates)
    mean = f" (the geometric mean of {len(cases)} cases)" if len(cases) > 1 else ""
    lines = [f"Adopt {best}: {best.format_summary()}{mean}.", *_list_caveats(best)]
    other = best
    while more_accurate := [candidate for candidate in candidates if candidate.error * _MIN_ERROR_RATIO < other.error]:
        other = _select_best(more_accurate)
        lines.append(f"For less error, {other}: {other.format_summary()}.")
    return Advice(
        best.cells[0].runtime,
        best.cells[0].precision,
        best.speedup,
        lines + _describe_launch_bound_candidate(complete, best.speedup),
    )

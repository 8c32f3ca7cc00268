"""`Cell`: the fields of a cell of matrix.json as attributes. The C++ `MatrixCell` defines them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _core
from .._api.results import Interval, Record, Verdict
from ..runtimes.precision import Precision

BASELINE: tuple[str, Precision] = ("eager", "fp32")


class CellKey(NamedTuple):
    case: str
    runtime: str
    precision: Precision

    def is_baseline(self) -> bool:
        return (self.runtime, self.precision) == BASELINE


def encode_json(value: object) -> bytes:
    """Encode `value` for `_core`, whose parser rejects the lone surrogates that a non-UTF-8 file name produces."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class Cell(Record):
    """One runtime at one precision on one case. Truthy if it is `correct`. docs/matrix.md describes the fields."""

    case: str
    runtime: str
    precision: Precision
    verdict: Verdict
    detail: str
    stage: str
    node: str
    max_error: float | None
    relative_error: float | None
    error_ratio: float | None
    time_us: float | None
    host_us: float | None
    baseline_time_us: float | None
    measure: str
    launch_bound: bool
    speedup: Interval | None
    build_s: float | None
    size_bytes: int | None
    memory_bytes: int | None
    fallbacks: list[Any]
    emulated: bool
    scheme: Any
    notes: list[str]

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.key = CellKey(self.case, self.runtime, self.precision)

    def __bool__(self) -> bool:
        return self.verdict == "correct"

    def format_failure(self) -> str:
        return _core.format_cell_failure(encode_json(self._fields))

    def format_progress(self) -> str:
        return _core.format_cell_progress(encode_json(self._fields))


def make_cell(key: CellKey, row: Mapping[str, Any], **cell_fields: object) -> Cell:
    """Combine `row`, in the format of results.json, with the fields that only a cell has.

    The row's times are dropped unless it is `correct`.
    """
    cell_fields |= {"case": key.case, "precision": key.precision}
    return Cell(
        json.loads(_core.make_matrix_cell(encode_json({**row, "kernel": key.runtime}), encode_json(cell_fields)))
    )


def make_failed_cell(key: CellKey, verdict: str, detail: str, stage: str = "", node: str = "") -> Cell:
    return make_cell(key, {"verdict": verdict, "detail": detail}, stage=stage, node=node)

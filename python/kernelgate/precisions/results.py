"""`Matrix`: the fields of matrix.json as attributes, rendered by the C++ reporters."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import _core
from .advice import Advice, compute_advice
from .cells import Cell, encode_json


@dataclass(repr=False)
class Matrix:
    """Prints as tables. A cell is `matrix[case, runtime, precision]`, or `matrix[runtime, precision]` with one case."""

    name: str
    device: str
    cases: dict[str, str]  # Maps each case name to a description of its input shapes.
    cells: list[Cell] = field(default_factory=list)
    max_error: float | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    models: list[str] = field(default_factory=list)  # The directories written for Triton Inference Server.
    model_note: str = ""
    model_error: str = ""  # Why the advised model could not be written.
    interrupted: bool = False

    @property
    def advice(self) -> Advice:
        if self.interrupted:
            return Advice(lines=["No advice: the run was interrupted."])
        return compute_advice(self.cells, list(self.cases))

    def __getitem__(self, key: tuple[str, ...]) -> Cell:
        full_key = (*self.cases, *key) if len(key) == 2 else key
        return {tuple(cell.key): cell for cell in self.cells}[full_key]

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    def __bool__(self) -> bool:
        """Return True if at least one cell is `correct` and every other cell is `unsupported`."""
        return any(self.cells) and all(cell or cell.verdict == "unsupported" for cell in self.cells)

    def to_dict(self) -> dict[str, Any]:
        cells = [cell.to_dict() for cell in self.cells]
        return {"format": 1, **vars(self), "cells": cells, "advice": vars(self.advice)}

    def render(self, format: Literal["table", "json", "csv", "markdown", "html"] = "table") -> str:
        return _core.render_matrix(encode_json(self.to_dict()), format)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write matrix.json and matrix.html."""
        os.makedirs(folder, exist_ok=True)
        _core.write_matrix_reports(os.fsencode(folder), encode_json(self.to_dict()))

    def get_exit_code(self) -> int:
        return _core.get_matrix_exit_code(encode_json(self.to_dict()))

    def __repr__(self) -> str:
        return self.render().rstrip("\n")

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre; overflow-x: auto">{html.escape(repr(self))}</pre>'

"""The data structures of a trace: the sequence of torch calls that a model made, and the tensors between them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch


@dataclass(eq=False)
class Storage:
    """One tensor storage, which views share."""

    is_external: bool  # Belongs to an input or a weight. Any two external storages may alias in a later call.
    is_constant: bool  # Computed only from sizes and literals, and therefore equal in every call.


@dataclass(eq=False)
class Variable:
    """One tensor object. An in-place op reads and writes the same variable."""

    index: int
    name_hint: str
    storage: Storage

    @property
    def placeholder(self) -> str:
        """The text that represents this variable in `Step.code`. It cannot clash with a literal, which has no NUL."""
        return f"\0{self.index}\0"


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@dataclass
class Operation:
    """The computation of a convertible call."""

    name: str
    operands: list[Variable | float]
    layouts: dict[Variable, Layout]
    shape: tuple[int, ...]
    dtype: torch.dtype
    alpha: float
    result: Variable = field(init=False)


@dataclass(eq=False)
class Step:
    function: str
    code: str  # A Python statement, with a placeholder for each variable.
    reads: list[Variable]
    updates: list[Variable]
    defines: list[Variable]
    location: str
    operation: Operation | None
    reason: str  # Why `operation` is None. Empty for a view, which the report omits.


@dataclass
class Trace:
    signature: Any = None
    variables: list[Variable] = field(default_factory=list)
    inputs: list[Variable] = field(default_factory=list)
    # The model's tensors and the classes of its result: (variable, expression that evaluates to it, value).
    captures: list[tuple[Variable, str, Any]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # Function names, including calls that were no-ops at these sizes.
    result: str = ""
    returns: list[Variable] = field(default_factory=list)

    def substitute_names(self, code: str, get_name: Callable[[Variable], str]) -> str:
        return re.sub("\0([0-9]+)\0", lambda match: get_name(self.variables[int(match[1])]), code)

"""The forms of the `inputs` argument of the public functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._base.errors import UsageError
from .._suites.recipes import Recipe

Inputs = Sequence[Any] | Callable[[], Any] | torch.Tensor | Recipe


def normalize_inputs(values: Any) -> list[Any]:
    if isinstance(values, (torch.Tensor, Recipe)):
        return [values]
    if not isinstance(values, (list, tuple)):
        raise UsageError(f"inputs: expected a list of positional arguments, not a {type(values).__name__}")
    return list(values)

"""Flattens a callable's result into its tensors and a description of its structure."""

from __future__ import annotations

import numbers
import operator
from typing import Any

import torch

from .._base.errors import WrongResult
from .argument_tree import PLAIN_TENSOR_TYPES, get_children


class _Leaf(str):
    """Represents a tensor in an output structure. Its `repr` has no quotes."""

    __slots__ = ()
    __repr__ = str.__str__


TENSOR = _Leaf("Tensor")


def flatten_result(result: Any, leaves: list[Any]) -> object:
    """Append the tensors and numbers of `result` to `leaves`, and return its structure. Tuples count as lists."""
    if type(result) in PLAIN_TENSOR_TYPES or isinstance(result, numbers.Number):
        leaves.append(result)
        return TENSOR
    if isinstance(result, (list, tuple)):
        return [flatten_result(item, leaves) for item in result]
    if result is None or isinstance(result, (str, torch.dtype, torch.device)):
        return result if result is None else repr(result)
    parts = get_children(result)
    if parts is None:
        raise WrongResult("type", f"returned a {type(result).__name__}, not a plain torch.Tensor")
    return {key: flatten_result(item, leaves) for _, key, item in sorted(parts, key=operator.itemgetter(0))}

"""Extracts the tensors from nested arguments, because the C++ pipeline handles only flat lists."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

TreeBuilder = Callable[[Sequence[Any]], Any]
PLAIN_TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)
_BUILTIN_CONTAINERS = (list, tuple, dict)


def is_plain_tensor(tensor: torch.Tensor) -> bool:
    """Return True if `tensor` is dense, has storage, and is not of a tensor subclass."""
    return (
        type(tensor) in PLAIN_TENSOR_TYPES
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_meta)
    )


def get_children(value: Any) -> list[tuple[str, Any, Any]] | None:
    """Return the (path suffix, key, item) triples of a container, or None if `value` is a leaf."""
    if isinstance(value, (list, tuple)):
        return [(f"[{index}]", index, item) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", key, item) for key, item in value.items()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f".{field.name}", field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _rebuild_container(prototype: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    if isinstance(prototype, (list, tuple)):
        return type(prototype)(*items) if hasattr(prototype, "_fields") else type(prototype)(items)
    container = copy.copy(prototype)
    assign = operator.setitem if isinstance(prototype, Mapping) else object.__setattr__
    for key, item in zip(keys, items, strict=True):
        assign(container, key, item)
    return container


def flatten_arguments(
    value: Any, path: str, leaf_types: tuple[type, ...], leaves: list[tuple[str, Any]]
) -> TreeBuilder:
    """Append each instance of `leaf_types` in `value` to `leaves`, with its path.

    Return a function that rebuilds `value` from a list of replacement leaves, indexed like `leaves`.
    """
    if isinstance(value, leaf_types):
        leaves.append((path, value))
        return operator.itemgetter(len(leaves) - 1)
    children = get_children(value)
    if children is None:
        return lambda _: value
    leaf_count = len(leaves)
    builders = [flatten_arguments(item, path + suffix, leaf_types, leaves) for suffix, _, item in children]
    is_nested = type(value) in _BUILTIN_CONTAINERS and any(type(item) in _BUILTIN_CONTAINERS for *_, item in children)
    if len(leaves) == leaf_count and not is_nested:
        # Each call gets a copy, so that a kernel that mutates a list argument does not affect the next call.
        return (lambda _: value) if isinstance(value, tuple) else (lambda _: copy.copy(value))
    keys = [key for _, key, _ in children]
    # The prototype holds no items, so that the builder does not keep the original tensors alive.
    prototype = _rebuild_container(value, keys, [None] * len(keys))
    return lambda new_leaves: _rebuild_container(prototype, keys, [build(new_leaves) for build in builders])


def compute_argument_signature(value: Any) -> object:
    """Return a hashable key that is equal for arguments that differ only in their tensors' values."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    if type(value) is tuple:
        return tuple(map(compute_argument_signature, value))
    if (children := get_children(value)) is not None:
        return tuple((key, compute_argument_signature(item)) for _, key, item in children)
    return type(value), repr(value)


def find_leaves(value: Any, path: str, *leaf_types: type) -> list[tuple[str, Any]]:
    leaves: list[tuple[str, Any]] = []
    flatten_arguments(value, path, leaf_types, leaves)
    return leaves

"""Describes a trial's arguments without their tensors, as JSON text that C++ stores and can send to another process.

The JSON object has these keys:

- `inputs`: the dtype and shape of each flat input tensor;
- `views`: one `TensorView` for each tensor argument, in depth-first order;
- `arguments`: one node for each positional argument. A node is a JSON scalar, or an object with one key: `tensor`,
  `list`, `tuple`, `dict`, `float` (non-finite), `dtype`, `device` or `object`;
- `object_table`: a unique number if there are `object` nodes, so that equal text implies equal arguments; else null.

An `object` node stands for a value with no JSON form, such as a callable or a dataclass. It is an index into a table of
Python objects, which must be passed separately.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._base.text import format_dtype
from .argument_tree import flatten_arguments

Window = tuple[tuple[int, ...], tuple[int, ...], int]  # Shape, strides and storage offset.

_object_table_ids = itertools.count()


class TensorPlaceholder:
    """Marks the position of a tensor in an argument tree."""


class TensorView(NamedTuple):
    """Derives one tensor argument from the flat inputs."""

    input_index: int
    window: Window | None  # None if the argument is the whole input.
    requires_grad: bool

    def make_tensor(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        tensor = inputs[self.input_index]
        if self.window:
            shape, strides, offset = self.window
            tensor = tensor.as_strided(shape, strides, tensor.storage_offset() + offset)
        return tensor.detach().requires_grad_() if self.requires_grad else tensor


class ArgumentSpec:
    """Rebuilds positional arguments from flat input tensors. `trees` has one `TensorPlaceholder` for each view."""

    def __init__(self, trees: Sequence[Any], views: Sequence[TensorView]) -> None:
        self.trees, self.views = trees, views
        placeholders: list[tuple[str, Any]] = []
        self._builders = [flatten_arguments(tree, "", (TensorPlaceholder,), placeholders) for tree in trees]
        self._needs_views = any(view != (index, None, False) for index, view in enumerate(views))

    def rebuild_arguments(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        if self._needs_views:
            # Equal views become one object, so that arguments that were identical stay identical.
            tensors = {view: view.make_tensor(inputs) for view in set(self.views)}
            inputs = [tensors[view] for view in self.views]
        return [build(inputs) for build in self._builders]


def _encode_node(value: Any, objects: list[object]) -> Any:
    # Exact types only: a subclass, such as an IntEnum or a named tuple, must arrive as that subclass.
    value_type = type(value)
    if value_type is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or value_type in (bool, int, float, str):
        return value
    if value_type is TensorPlaceholder:
        return {"tensor": None}
    if value_type in (list, tuple):
        return {value_type.__name__: [_encode_node(item, objects) for item in value]}
    if value_type is dict:
        return {"dict": [[_encode_node(part, objects) for part in entry] for entry in value.items()]}
    if value_type is torch.dtype:
        return {"dtype": format_dtype(value)}
    if value_type is torch.device:
        return {"device": str(value)}
    objects.append(value)
    return {"object": len(objects) - 1}


def _decode_node(node: Any, objects: Sequence[object]) -> Any:
    match node:
        case {"tensor": _}:
            return TensorPlaceholder()
        case {"list": items}:
            return [_decode_node(item, objects) for item in items]
        case {"tuple": items}:
            return tuple(_decode_node(item, objects) for item in items)
        case {"dict": entries}:
            return {_decode_node(key, objects): _decode_node(item, objects) for key, item in entries}
        case {"float": text}:
            return float(text)
        case {"dtype": name}:
            return getattr(torch, name)
        case {"device": name}:
            return torch.device(name)
        case {"object": index}:
            return objects[index]
        case _:
            return node


def serialize_argument_spec(spec: ArgumentSpec, inputs: Sequence[torch.Tensor]) -> tuple[str, list[object]]:
    """Return the JSON text of `spec`, and the object table that its `object` nodes index."""
    objects: list[object] = []
    fields = {
        "inputs": [[format_dtype(tensor.dtype), list(tensor.shape)] for tensor in inputs],
        "views": spec.views,
        "arguments": [_encode_node(tree, objects) for tree in spec.trees],
        "object_table": next(_object_table_ids) if objects else None,
    }
    return json.dumps(fields), objects


def parse_argument_spec(text: str, objects: Sequence[object] = ()) -> ArgumentSpec:
    fields = json.loads(text)
    if fields["object_table"] is not None and not objects:
        raise LookupError(f"the argument spec needs object table {fields['object_table']}, which is not available")
    views = [
        TensorView(index, window and (tuple(window[0]), tuple(window[1]), window[2]), requires_grad)
        for index, window, requires_grad in fields["views"]
    ]
    return ArgumentSpec([_decode_node(node, objects) for node in fields["arguments"]], views)

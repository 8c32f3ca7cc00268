"""Finds the modules, tensors and functions that a callable reaches through closures, globals and attributes."""

from __future__ import annotations

import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from .library_paths import is_library_file

_MAX_OBJECT_COUNT = 5000  # Bounds the search, since a function may reference a whole data set.
_MIN_WEIGHT_BYTES = 1 << 16


def iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iterate_code_objects(constant)


def get_referenced_names(function: types.FunctionType) -> dict[str, None]:
    return {name: None for code in iterate_code_objects(function.__code__) for name in code.co_names}


def _is_library_code(function: types.FunctionType) -> bool:
    return is_library_file(function.__code__.co_filename)


def _get_referents(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):
        if _is_library_code(value):
            return [getattr(value, "__wrapped__", None)]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        used = [value.__globals__.get(name) for name in get_referenced_names(value)]
        return [*cells, *used, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, (list, tuple, dict)):
        return islice(value.values() if isinstance(value, dict) else value, _MAX_OBJECT_COUNT)
    if isinstance(value, (type, types.ModuleType)):
        return ()
    if isinstance(value, torch.nn.Module):
        return [_get_user_methods(kind) for kind in dict.fromkeys(type(layer) for layer in value.modules())]
    home = type(value).__module__
    if home != "__main__" and is_library_file(getattr(sys.modules.get(home), "__file__", None) or "<frozen"):
        return ()
    return [getattr(value, "__dict__", None), _get_user_methods(type(value))]


def _get_user_methods(kind: type) -> list[types.FunctionType]:
    bases = (base for base in kind.__mro__ if not base.__module__.startswith(("torch.", "builtins")))
    methods = (item for base in bases for name, item in vars(base).items() if name != "__init__")
    return [method for method in methods if isinstance(method, types.FunctionType)]


@dataclass
class ReachableObjects:
    functions: list[types.FunctionType] = field(default_factory=list)  # Excludes library code.
    modules: list[torch.nn.Module] = field(default_factory=list)
    tensors: list[torch.Tensor] = field(default_factory=list)  # Excludes parameters and buffers of `modules`.
    has_weight_snapshot: bool = False  # Some function was built from weights, and does not follow their updates.

    def get_layers(self) -> list[torch.nn.Module]:
        return list({id(layer): layer for module in self.modules for layer in module.modules()}.values())

    def get_parameters(self) -> list[torch.Tensor]:
        loose = [tensor for tensor in self.tensors if tensor.requires_grad and tensor.is_leaf]
        return _deduplicate_tensors([*(p for module in self.modules for p in module.parameters()), *loose])

    def get_buffers(self) -> list[torch.Tensor]:
        return _deduplicate_tensors([buffer for module in self.modules for buffer in module.buffers()])

    def has_weights(self) -> bool:
        loose = sum(tensor.numel() * tensor.element_size() for tensor in self.tensors)
        return loose >= _MIN_WEIGHT_BYTES or bool(self.get_parameters()) or bool(self.get_buffers())


def _deduplicate_tensors(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def find_reachable(*roots: object) -> ReachableObjects:
    found = ReachableObjects()
    seen: dict[int, object] = {}  # Keeps each object alive, so that its id is not reused.
    queue = deque(roots)
    while queue and len(seen) < _MAX_OBJECT_COUNT:
        value = queue.popleft()
        if value is None or isinstance(value, (str, bytes, int, float)) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            found.tensors.append(value)
            continue
        if isinstance(value, torch.nn.Module):
            found.modules.append(value)
        elif isinstance(value, types.FunctionType):
            found.has_weight_snapshot |= hasattr(value, "is_weight_snapshot")
            if not _is_library_code(value):
                found.functions.append(value)
        queue.extend(_get_referents(value))
    return found

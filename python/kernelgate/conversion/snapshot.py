"""A snapshot of the objects that a model refers to. It locates tensors, and detects changes that invalidate a trace."""

from __future__ import annotations

import argparse
import dis
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy
import torch

from .._torch_support.library_paths import is_library_file
from .._torch_support.reachability import get_referenced_names, iterate_code_objects
from .launchers import is_dense
from .literals import format_attribute, format_literal

_MAX_TRACKED_LENGTH = 1000  # For a longer container, such as a vocabulary, only the length is tracked.
_LIBRARY_PACKAGES = {*sys.stdlib_module_names, "kernelgate", "numpy", "torch", "triton"}
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_get_tensor_metadata = operator.attrgetter("dtype", "device", "shape")
_get_requires_grad = operator.attrgetter("requires_grad")

PathValues = Iterator[tuple[str, Any]]


def _is_user_module(module: types.ModuleType | None) -> bool:
    name = getattr(module, "__name__", "")
    return name == "__main__" or not is_library_file(getattr(module, "__file__", None) or "<frozen")


def _copy_items(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _replace_items(container: Any, items: dict[Any, Any]) -> None:
    container.clear()
    (getattr(container, "extend", None) or container.update)(items if isinstance(container, dict) else items.values())


class ModelSnapshot:
    """The objects that are reachable from `model`. `paths` maps each id to an expression that starts with `model`."""

    def __init__(self, model: object) -> None:
        self.paths: dict[int, str] = {}
        self.training_modes: dict[str, bool] = {}  # The `training` flag of each outermost module, by path.
        self.has_hooks = False
        self._containers: list[Any] = []
        self._long_containers: list[Any] = []
        self._owners: list[Any] = []
        self._attributes: list[str] = []
        self._scopes: list[dict[str, Any]] = []
        self._globals: list[str] = []
        self._submodule_ids: set[int] = set()
        # A method is visited only if visited code refers to its name, because a model's class may also have unrelated
        # methods for training, saving and downloading.
        self._referenced_names = {"forward", "__call__", "__getattr__", "__getitem__"}
        self._unreferenced_methods: dict[str, list[tuple[str, Any]]] = {}
        self._track_hooks(
            torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks
        )
        self._objects = self._collect_objects(model)  # Kept alive, so that no id in `paths` is reused.
        self._tensors = [value for value in self._objects if is_dense(value)]
        self._arrays = [
            value for value in self._objects if type(value) is numpy.ndarray and value.size <= _MAX_TRACKED_LENGTH
        ]
        self._views = [
            container.values() if isinstance(container, dict) else container for container in self._containers
        ]
        self._copies = [_copy_items(container) for container in self._containers]
        self._values, self._metadata = self._read_references(), self._read_metadata()

    def is_unchanged(self) -> bool:
        """Return whether the model still matches. This runs before each call, so all of its loops are in C."""
        try:
            values = self._read_references()
        except ValueError:  # A closure's variable was deleted.
            return False
        has_same_references = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        return has_same_references and self._read_metadata() == self._metadata

    def requires_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(map(_get_requires_grad, self._tensors))

    def _find_changes(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Yield the name of each changed attribute, global or container, with a function that reverts it."""
        saved = iter(self._values)
        for owner, name in zip(self._owners, self._attributes, strict=True):
            if (value := next(saved)) is not getattr(owner, name, None):
                yield name, functools.partial(setattr, owner, name, value)
        for scope, name in zip(self._scopes, self._globals, strict=True):
            if (value := next(saved)) is not scope.get(name):
                yield name, functools.partial(operator.setitem, scope, name, value)
        for container, saved_items in zip(self._containers, self._copies, strict=True):
            current_items = _copy_items(container)
            if keys := [
                key
                for key in (*current_items, *saved_items)
                if current_items.get(key, current_items) is not saved_items.get(key, saved_items)
            ]:
                name = (
                    keys[0] if isinstance(keys[0], str) else self.paths.get(id(container), "hooks").rpartition(".")[2]
                )
                yield name, functools.partial(_replace_items, container, saved_items)

    def describe_first_change(self) -> str:
        return next((f"`{name}`" for name, _ in self._find_changes()), "a tensor's shape, an array or a long container")

    def restore_attributes(self) -> None:
        """Restore attributes, globals and container items. Tensor values are not restored."""
        for _, undo in self._find_changes():
            undo()

    def _read_references(self) -> list[Any]:
        attributes = map(getattr, self._owners, self._attributes, repeat(None))
        return [*attributes, *map(dict.get, self._scopes, self._globals), *chain.from_iterable(self._views)]

    def _read_metadata(self) -> list[Any]:
        # `module.half()` and `module.to()` change a parameter's metadata without replacing the object.
        metadata = [*map(_get_tensor_metadata, self._tensors), *map(torch.Tensor.stride, self._tensors)]
        return [*metadata, *map(len, self._long_containers), *map(numpy.ndarray.tobytes, self._arrays)]

    def _collect_objects(self, model: object) -> list[Any]:
        objects = []
        queue = deque([("model", model)])
        while queue:
            path, value = queue.popleft()
            if value is not None and not isinstance(value, (str, bytes, int, float)) and id(value) not in self.paths:
                self.paths[id(value)] = path
                objects.append(value)
                queue.extend(self._visit_value(path, value))
        return objects

    def _track_hooks(self, *hooks: dict[Any, Any]) -> None:
        self._containers += hooks
        self.has_hooks = self.has_hooks or any(hooks)

    def _track_attribute(self, path: str, owner: object, name: str) -> tuple[str, Any]:
        self._owners.append(owner)
        self._attributes.append(name)
        return format_attribute(path, name), getattr(owner, name, None)

    def _visit_value(self, path: str, value: Any) -> PathValues:
        if isinstance(value, torch.nn.Module):
            yield from self._visit_module(path, value)
        elif isinstance(value, types.FunctionType):
            yield from self._visit_function(path, value)
        elif isinstance(value, types.MethodType):
            yield from ((f"{path}.__self__", value.__self__), (f"{path}.__func__", value.__func__))
        elif isinstance(value, functools.partial):
            yield from ((f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
        elif isinstance(value, property):
            yield f"{path}.fget", value.fget
        elif isinstance(value, (list, tuple, dict, set, deque)):
            yield from self._visit_container(path, value)
        elif isinstance(value, type):
            yield from self._visit_class(path, value)
        elif not isinstance(value, (torch.Tensor, types.ModuleType)):
            yield from self._visit_object(path, value)

    def _visit_module(self, path: str, module: torch.nn.Module) -> PathValues:
        if isinstance(module, torch.jit.ScriptModule):
            return  # Its attributes are stored in C++, and it cannot be traced.
        if id(module) not in self._submodule_ids:
            self.training_modes[path] = module.training
        self._submodule_ids.update(map(id, module._modules.values()))
        self._track_hooks(module._forward_hooks, module._forward_pre_hooks)
        attributes = {name: item for name, item in vars(module).items() if name not in _MODULE_INTERNALS}
        self._containers += [vars(module), module._parameters, module._buffers, module._modules]
        for container in (attributes, module._parameters, module._buffers, module._modules):
            yield from ((format_attribute(path, name), item) for name, item in container.items())
        yield f"type({path})", type(module)

    def _visit_function(self, path: str, function: types.FunctionType) -> PathValues:
        for name in get_referenced_names(function):
            self._referenced_names.add(name)
            yield from self._unreferenced_methods.pop(name, ())
        if is_library_file(function.__code__.co_filename):
            yield f"{path}.__wrapped__", getattr(function, "__wrapped__", None)
            return
        children = [self._track_attribute(path, function, name) for name in ("__defaults__", "__kwdefaults__")]
        for index, cell in enumerate(function.__closure__ or ()):
            if cell != types.CellType():
                children.append(self._track_attribute(f"{path}.__closure__[{index}]", cell, "cell_contents"))
        instructions = [
            instruction
            for code in iterate_code_objects(function.__code__)
            for instruction in dis.get_instructions(code)
        ]
        for name in dict.fromkeys(
            instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
        ):
            self._scopes.append(function.__globals__)
            self._globals.append(name)
            children.append((f"{path}.__globals__[{name!a}]", function.__globals__.get(name)))
        yield from children
        for item_path, item in children:
            if isinstance(item, types.ModuleType) and _is_user_module(item):
                yield from (
                    self._track_attribute(item_path, item, name)
                    for name in get_referenced_names(function)
                    if name in vars(item)
                )

    def _visit_container(self, path: str, container: Any) -> PathValues:
        if len(container) > _MAX_TRACKED_LENGTH:
            self._long_containers.append(container)
            return
        if not isinstance(container, tuple):
            self._containers.append(container)
        if isinstance(container, dict):
            for index, (key, item) in enumerate(container.items()):
                yield (
                    f"{path}[{format_literal(key)}]" if type(key) in (str, int) else f"[*{path}.values()][{index}]",
                    item,
                )
        elif not isinstance(container, set):
            yield from ((f"{path}[{index}]", item) for index, item in enumerate(container))

    def _visit_class(self, path: str, cls: type) -> PathValues:
        if cls in (object, torch.nn.Module):
            return
        is_user_class = _is_user_module(sys.modules.get(cls.__module__)) or cls.__module__ not in sys.modules
        for name, item in list(vars(cls).items()):
            if isinstance(item, (types.FunctionType, property, staticmethod, classmethod)):
                method = (format_attribute(path, name), getattr(cls, name))
                if name in self._referenced_names:
                    yield method
                else:
                    self._unreferenced_methods.setdefault(name, []).append(method)
            elif is_user_class and not name.startswith("__") and not hasattr(item, "__get__"):
                yield self._track_attribute(path, cls, name)
        yield from ((f"{path}.__bases__[{index}]", base) for index, base in enumerate(cls.__bases__))

    def _visit_object(self, path: str, value: object) -> PathValues:
        cls = type(value)
        if cls.__module__.partition(".")[0] in _LIBRARY_PACKAGES and cls not in (
            types.SimpleNamespace,
            argparse.Namespace,
        ):
            return
        if isinstance(getattr(value, "__dict__", None), dict):
            self._containers.append(vars(value))
            yield from ((format_attribute(path, name), item) for name, item in vars(value).items())
        slots = [n for n, item in vars(cls).items() if isinstance(item, types.MemberDescriptorType)]
        yield from (self._track_attribute(path, value, name) for name in slots if hasattr(cls, "__slots__"))
        yield f"type({path})", cls

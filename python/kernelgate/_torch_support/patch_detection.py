"""Detects and reverts a kernel's monkey patches to torch and to its reference. C++ checks torch's global flags."""

from __future__ import annotations

import builtins
import dis
import inspect
import math
import operator
import os
import types
from collections.abc import Mapping
from typing import Any

import torch
import torch.utils._python_dispatch

from .library_paths import TORCH_DIRECTORY
from .reachability import ReachableObjects, get_referenced_names, iterate_code_objects

_MISSING = object()
_LIBRARIES: dict[str, Any] = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.autograd": torch.autograd,
    "torch.cuda": torch.cuda,
    "torch.fft": torch.fft,
    "torch.linalg": torch.linalg,
    "torch.nn": torch.nn,
    "torch.nn.Module": torch.nn.Module,
    "torch.nn.functional": torch.nn.functional,
    "torch.special": torch.special,
    "builtins": builtins,
    "math": math,
}
_COMPILER_FILES = tuple(TORCH_DIRECTORY + part for part in ("_compile.py", "_dynamo" + os.sep, "_inductor" + os.sep))


def _is_compiler_wrapper(old: object, new: object) -> bool:
    """Return True if `new` is one of the wrappers that torch.compile permanently installs on torch's functions."""
    if not isinstance(new, types.FunctionType) or not new.__code__.co_filename.startswith(_COMPILER_FILES):
        return False
    return not hasattr(new, "__wrapped__") or (callable(old) and inspect.unwrap(new) is inspect.unwrap(old))


class _NamespaceSnapshot:
    """A snapshot of the attributes of a module or class. Only changes to callables and submodules are patches."""

    def __init__(self, label: str, owner: Any) -> None:
        self.label = label
        self.owner = owner
        self.saved = dict(self.get_entries())

    def get_entries(self) -> Mapping[str, Any]:
        entries: Mapping[str, Any] = vars(self.owner)
        return entries

    def set_entry(self, name: str, value: object) -> None:
        if value is _MISSING:
            delattr(self.owner, name)
        else:
            setattr(self.owner, name, value)

    def is_patch(self, name: str, old: object, new: object) -> bool:
        if old is _MISSING and isinstance(self.owner, type):
            old = next((vars(base)[name] for base in self.owner.__mro__[1:] if name in vars(base)), _MISSING)
        if isinstance(new, types.ModuleType) and new.__name__ == f"{self.label}.{name}":
            return False  # Importing a submodule binds its name.
        is_code = callable(old) or isinstance(old, types.ModuleType) or hasattr(type(old), "__get__")
        return is_code and name != "_" and not _is_compiler_wrapper(old, new)

    def revert_patches(self) -> list[str]:
        current = self.get_entries()
        if len(current) == len(self.saved) and all(map(operator.is_, current.values(), self.saved.values())):
            return []
        patched = []
        for name in {**self.saved, **current}:
            old, new = self.saved.get(name, _MISSING), current.get(name, _MISSING)
            if old is not new and self.is_patch(name, old, new):
                self.set_entry(name, old)
                patched.append(f"{self.label}.{name}")
        self.saved = dict(self.get_entries())
        return patched


class _GlobalsSnapshot(_NamespaceSnapshot):
    """A snapshot of a reference's globals. Only names that it reads count, as kernels may share its file."""

    def __init__(self, functions: list[types.FunctionType]) -> None:
        self.functions = functions
        super().__init__("the reference's globals", functions[0].__globals__)

    def get_entries(self) -> Mapping[str, Any]:
        entries: Mapping[str, Any] = self.owner
        return entries

    def set_entry(self, name: str, value: object) -> None:
        if value is _MISSING:
            del self.owner[name]
        else:
            self.owner[name] = value

    def is_patch(self, name: str, old: object, new: object) -> bool:
        codes = [
            code for f in self.functions if name in get_referenced_names(f) for code in iterate_code_objects(f.__code__)
        ]
        uses = {step.opname for code in codes for step in dis.get_instructions(code) if step.argval == name}
        return "LOAD_GLOBAL" in uses and "STORE_GLOBAL" not in uses


class _InstanceSnapshot(_NamespaceSnapshot):
    """A snapshot of a layer of the reference. An instance attribute that shadows a method is a patch."""

    def is_patch(self, name: str, old: object, new: object) -> bool:
        return callable(getattr(type(self.owner), name, None))


def _get_default_device() -> torch.device | None:
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context.device if context else None


class PatchDetector:
    """Takes a snapshot of torch, and of the code that `reference` reaches, at construction."""

    def __init__(self, reference: ReachableObjects | None = None) -> None:
        self._namespaces = [_NamespaceSnapshot(label, owner) for label, owner in _LIBRARIES.items()]
        if reference:
            by_file: dict[int, list[types.FunctionType]] = {}
            for function in reference.functions:
                by_file.setdefault(id(function.__globals__), []).append(function)
            layers = reference.get_layers()
            self._namespaces += [_GlobalsSnapshot(functions) for functions in by_file.values()]
            self._namespaces += [_NamespaceSnapshot(kind.__name__, kind) for kind in {type(layer) for layer in layers}]
            self._namespaces += [_InstanceSnapshot(type(layer).__name__, layer) for layer in layers]
        self._default_device = _get_default_device()
        self._function_modes = torch._C._len_torch_function_stack()
        self._dispatch_modes = torch._C._len_torch_dispatch_stack()

    def revert_patches(self) -> str:
        """Revert the patches made since the snapshot. Return their names, separated by commas."""
        changed = [name for namespace in self._namespaces for name in namespace.revert_patches()]
        if _get_default_device() != self._default_device:
            changed.append("the default device")
            torch.set_default_device(self._default_device)
        while torch._C._len_torch_function_stack() > self._function_modes:
            changed.append(f"an active {type(torch.overrides._pop_mode()).__name__}")
        while torch._C._len_torch_dispatch_stack() > self._dispatch_modes:
            mode = torch.utils._python_dispatch._get_current_dispatch_mode()
            changed.append(f"an active {type(mode).__name__}")
            torch.utils._python_dispatch.TorchDispatchMode.__exit__(mode, None, None, None)  # type: ignore[arg-type]
        return ", ".join(changed)

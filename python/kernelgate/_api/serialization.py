"""Pickles callables, including Triton kernels and compiled functions, for another process."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import pickle
import pkgutil
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import cloudpickle
import torch

from .._base.definitions import Function
from .._base.errors import UsageError
from .._torch_support.compat import get_optimize_options
from .._torch_support.library_paths import is_library_file
from .._torch_support.reachability import find_reachable
from .request import Request

_TRITON_DECORATORS = {
    "JITFunction": "triton:jit",
    "InterpretedFunction": "triton:jit",
    "ConstexprFunction": "triton:constexpr_function",
}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _rebuild_triton_function(decorator: str, function: Function, source: list[str], options: dict[str, Any]) -> Any:
    # Triton reads the function's source, which for a notebook cell exists only in `linecache`.
    file = function.__code__.co_filename
    linecache.cache[file] = (0, None, source, file)
    return pkgutil.resolve_name(decorator)(function, **options)


def _rebuild_compiled_function(function: Function, backend: Any, options: dict[str, Any]) -> Any:
    return torch._dynamo.optimize(backend=backend, **options)(function)


def _unwrap_compiled(value: Any) -> tuple[Function, Any] | None:
    """If `value` is a torch.compile result, return the original callable and its dynamo context."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    if frames and isinstance(value, frames.OptimizedModule):
        original, context = value._orig_mod, value.dynamo_ctx
    elif frames and isinstance(value, types.FunctionType) and vars(value).get("_torchdynamo_wrapper_id") == id(value):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        original, context = vars(value)["_torchdynamo_orig_callable"], cells["self"].cell_contents
    else:
        return None
    return (original, context) if isinstance(context, frames.OptimizeContext) else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles Triton and torch.compile objects as a call that recreates them, as they hold locks and device code."""

    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ in _TRITON_DECORATORS and type(value).__module__.startswith("triton."):
            function = value.fn
            if function.__module__.startswith("triton."):
                return pkgutil.resolve_name, (f"{function.__module__}:{function.__qualname__}",)
            options = {key: vars(value)[key] for key in _JIT_OPTIONS if key in vars(value)}
            decorator = _TRITON_DECORATORS[type(value).__name__]
            return _rebuild_triton_function, (decorator, function, inspect.findsource(function)[0], options)
        if compiled := _unwrap_compiled(value):
            original, context = compiled
            backend = torch._dynamo.eval_frame.innermost_backend(context.callback)
            return _rebuild_compiled_function, (original, backend, get_optimize_options(context))
        return super().reducer_override(value)


# For torch.save, which unlike plain pickle preserves the sharing of a storage between views.
_PICKLE_MODULE = types.SimpleNamespace(__name__="cloudpickle", Pickler=_Pickler, dump=pickle.dump)


def _find_user_modules(request: Request) -> set[types.ModuleType]:
    """Return the modules, other than installed libraries, that define the functions and layers of `request`."""
    found = find_reachable(*request.get_functions(), request.inputs, request.options.get("check"))
    names = {definition.__module__ for definition in (*found.functions, *map(type, found.get_layers()))}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value() if name in sys.modules]
    return {module for module in modules if not is_library_file(getattr(module, "__file__", None) or "")}


def save_by_value(value: object, file: Path | IO[bytes], requests: Iterable[Request], error_prefix: str) -> None:
    """Save `value` for `torch.load` in a worker. Raise UsageError, starting with `error_prefix`, if that fails.

    The user's modules that `requests` use are pickled by value. Importing them in the worker would repeat their side
    effects and lose any later changes.
    """
    with contextlib.ExitStack() as stack:
        for module in {module for request in requests for module in _find_user_modules(request)}:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            torch.save(value, file, pickle_module=_PICKLE_MODULE, pickle_protocol=pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"{error_prefix}: {error}") from error


def register_function_modules(functions: Iterable[types.FunctionType]) -> None:
    """Add a module to `sys.modules` for the globals of each function that was pickled by value.

    torch.compile looks up a function's globals through the module that their `__name__` refers to.
    """
    for scope in (function.__globals__ for function in functions):
        if getattr(sys.modules.get(scope.get("__name__", "")), "__dict__", None) is not scope:
            module = types.ModuleType(name := f"kernelgate_sent_{id(scope)}")
            scope["__name__"] = name
            vars(module).update(scope)
            sys.modules[name] = module

"""Finds the built-in runtimes and the entry-point plugins. A plugin that fails to load is listed as unavailable."""

from __future__ import annotations

import functools
import importlib.metadata
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.built_in_runtimes import BUILT_IN_RUNTIMES
from .._base.definitions import Function
from .._base.errors import CompileError, Unsupported
from .._base.text import format_dtype
from .plugin import Built, Capabilities, Runtime
from .precision import Precision
from .stages import BuildError

if TYPE_CHECKING:
    import torch

    from .source import Source

ENTRY_POINT_GROUP = "kernelgate.runtimes"


class _BrokenRuntime(Runtime):
    """Represents a plugin that failed to load."""

    capabilities = Capabilities(precisions=())

    def __init__(self, entry: importlib.metadata.EntryPoint, error: BaseException) -> None:
        self.description = entry.value
        self._reason = f"its plugin failed to load: {type(error).__name__}: {error}"

    def why_unavailable(self, device: str, dtype: str | None = None, precision: Precision = "fp32") -> str:
        return self._reason

    def build(self, source: Source, precision: Precision) -> Built:
        raise Unsupported(self._reason)


@functools.cache
def _find_entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    entries = {
        name: importlib.metadata.EntryPoint(name, target, ENTRY_POINT_GROUP)
        for name, target in BUILT_IN_RUNTIMES.items()
    }
    for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        entries.setdefault(entry.name, entry)
    return entries


def names() -> list[str]:
    """Return the name of every runtime, available or not, without loading any."""
    return list(_find_entry_points())


@functools.cache
def find(name: str) -> Runtime:
    """Return the runtime `name`. Raises `UsageError`, with the closest match, if it is unknown."""
    if name not in _find_entry_points():
        from .._suites.validation import validate_choice

        validate_choice("runtime", name, names())
    entry = _find_entry_points()[name]
    try:
        runtime: Runtime = entry.load()()
        if not isinstance(runtime, Runtime):
            raise TypeError(f"{entry.value} is not a subclass of kernelgate.runtimes.Runtime")
    except (Exception, SystemExit) as error:
        runtime = _BrokenRuntime(entry, error)
    runtime.name = name
    return runtime


def why_unavailable(
    name: str, device: str | torch.device, dtype: str | torch.dtype | None = None, precision: Precision = "fp32"
) -> str:
    """Return why runtime `name` is unavailable, or "" if it is available. Imports none of its packages."""
    runtime = find(name)
    try:
        return runtime.why_unavailable(str(device), format_dtype(dtype) if dtype else None, precision)
    except (Exception, SystemExit) as error:
        return f"its plugin failed: {type(error).__name__}: {error}"


def available(device: str | torch.device) -> list[str]:
    return [name for name in names() if not why_unavailable(name, device)]


def build(name: str, function: Function, arguments: Sequence[Any], device: str | None = None) -> Function:
    """Build `function` with runtime `name` for the shapes and dtypes of `arguments`. The result is not gated.

    `device` defaults to that of the tensors. Raises `kg.Unsupported` if the runtime is unavailable or does not support
    the function, and `kg.CompileError`, with the stage and the node, if the build fails.
    """
    from .._torch_support.module_state import preserve_buffers_and_gradients
    from .source import Source

    runtime = find(name)
    # Exports are as large as the weights, and a worker never runs finalizers, so the directory is removed here.
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as directory:
        source = Source(function, arguments, device, cache_directory=Path(directory))
        if reason := why_unavailable(name, source.device, source.dtype):
            raise Unsupported(f"{name}: {reason}")
        try:
            with source.stage("build"), preserve_buffers_and_gradients([source.function]):
                return source.attach_weights(runtime.build(source, "fp32").function)
        except BuildError as error:
            # The pipeline classifies exceptions by their exact type, so it would not recognize the subclass.
            raise CompileError(f"{name}: {error}") from error

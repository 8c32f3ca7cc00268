"""Prepares an op's reference for a runtime, and caches the runtime's builds of it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import torch

from .._base.definitions import Function
from .._base.errors import CompileError
from .._torch_support.argument_tree import compute_argument_signature
from .._torch_support.exceptions import describe_exception
from . import registry


class BuildCache:
    """A runtime's builds of one op, by case and argument signature, since an engine has fixed shapes."""

    def __init__(self, runtime: str) -> None:
        self._runtime = runtime
        self._index: int | None = None
        self._declared: object = None
        self._built: dict[tuple[object, object], Function] = {}

    def get_or_build(self, index: int, case: object, arguments: list[Any], source: Callable[[], Function]) -> Function:
        """Stress cases share `index` with the declared case, which comes first. `case` distinguishes them."""
        if index != self._index:
            self._index, self._declared = index, case
        # Keep the declared case's build while stress cases run, because the timer must use the build that was gated.
        self._built = {key: built for key, built in self._built.items() if key[0] in (case, self._declared)}
        key = case, compute_argument_signature(arguments)
        if key not in self._built:
            self._built[key] = registry.build(self._runtime, source(), arguments)
        return self._built[key]


def _clone_arguments(arguments: Sequence[Any], positions: Container[int]) -> list[Any]:
    return [a.clone() if at in positions and isinstance(a, torch.Tensor) else a for at, a in enumerate(arguments)]


def protect_read_only_inputs(reference: Function, arguments: Sequence[Any], read_only: Sequence[int]) -> Function:
    """Return `reference`, wrapped to receive copies of those `read_only` arguments that it overwrites."""
    if not read_only:
        return reference
    copies = _clone_arguments(arguments, range(len(arguments)))
    versions = {at: copies[at]._version for at in read_only}
    reference(*copies)
    written = [at for at in read_only if copies[at]._version != versions[at]]
    return (lambda *given: reference(*_clone_arguments(given, written))) if written else reference


def trace_native_reference(
    native: Callable[[list[torch.Tensor]], list[torch.Tensor]], arguments: Sequence[Any]
) -> Function:
    """Return an FX graph of the ATen calls that a C++ reference makes. Scalar arguments become constants."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def call_reference(*given: Any) -> Any:
        outputs = native([argument for argument in given if isinstance(argument, torch.Tensor)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    try:
        # Trace on copies, because the reference may update an input in place.
        graph: Function = make_fx(call_reference)(*_clone_arguments(arguments, range(len(arguments))))
    except RuntimeError as error:
        raise CompileError(f"the C++ reference cannot be traced: {describe_exception(error)}") from None
    return graph

"""The module that `kg.convert` returns, which dispatches each call to a converted program or to the original model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._base.definitions import Function
from .kernels import Kernel
from .launchers import find_fallback_reason
from .module_proxy import make_proxy_model
from .programs import KernelUse, Program
from .snapshot import ModelSnapshot
from .tracing import compute_signature, record_trace

_MAX_PROGRAM_COUNT = 256
_MAX_SEEN_SIGNATURE_COUNT = 4096
# A snapshot costs as much as many calls. After this many consecutive calls that find the model changed, a new snapshot
# is taken only once in `_SNAPSHOT_RETRY_INTERVAL` calls.
_MAX_CONSECUTIVE_CHANGES = 8
_SNAPSHOT_RETRY_INTERVAL = 64


@dataclass
class KernelSelection:
    """The kernels and traces that the gate and the timer accepted."""

    kernels: dict[Kernel, str] = field(default_factory=dict)  # The kept kernels, with their unique names.
    slower_uses: set[KernelUse] = field(default_factory=set)
    gated_calls: set[tuple[str, ...]] = field(default_factory=set)  # The `Trace.calls` of each gated trace.
    declined_reasons: dict[Any, str] = field(default_factory=dict)  # By input signature.

    def is_kept(self, use: KernelUse) -> bool:
        return use.kernel in self.kernels and use not in self.slower_uses


class ProgramDispatcher:
    """Caches, for each input signature, a converted function or the reason for calling the original model."""

    def __init__(
        self, model: Function, selection: KernelSelection, snapshot: ModelSnapshot, programs: Iterable[Program] = ()
    ) -> None:
        self.model, self.selection = model, selection
        self.converted_call_count = 0
        self._consecutive_change_count = 0
        self._reset_cache(snapshot)
        for program in programs:
            self._programs[program.trace.signature] = self._load_program(program)

    def _reset_cache(self, snapshot: ModelSnapshot) -> None:
        self._snapshot = snapshot
        self._programs: dict[Any, Callable[..., Any] | str] = dict(self.selection.declined_reasons)
        self._seen_signatures: set[Any] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # Loaded programs capture this model's tensors, so a copy must trace its own.
        return _restore_dispatcher, (self.model, self.selection)

    def _load_program(self, program: Program) -> Callable[..., Any] | str:
        if tuple(program.trace.calls) not in self.selection.gated_calls:
            return "on these inputs the model's sequence of torch calls differs from the gated one"
        kept = program.filter_uses(self.selection.is_kept)
        return (
            kept.load_function(self.selection.kernels)
            if kept.uses
            else "no kernel was kept for these dtypes and scalar values"
        )

    def find_program(self, signature: Any, tensors: Mapping[int, Any]) -> Callable[..., Any] | str | None:
        """Return the converted function for `signature`, the reason for a fallback, or None if it is not yet traced."""
        if not self.selection.kernels:
            return "no kernel was kept"
        if reason := find_fallback_reason(*tensors.values()):
            return reason
        self._consecutive_change_count = 0 if self._snapshot.is_unchanged() else self._consecutive_change_count + 1
        if (
            self._consecutive_change_count > _MAX_CONSECUTIVE_CHANGES
            and self._consecutive_change_count % _SNAPSHOT_RETRY_INTERVAL
        ):
            return "the model's attributes change before every call"
        if self._consecutive_change_count:
            self._reset_cache(ModelSnapshot(self.model))
        if self._snapshot.requires_gradients():
            return "the model's weights require gradients: call it under torch.no_grad() or torch.inference_mode()"
        return self._programs.get(signature)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors: dict[int, Any] = {}
        signature = compute_signature(args, kwargs, tensors)
        program = self.find_program(signature, tensors)
        if callable(program):
            self.converted_call_count += 1
            return program(*tensors.values())
        if program is None and len(self._programs) < _MAX_PROGRAM_COUNT:
            # Tracing costs as much as many eager calls, so a signature is traced only when it occurs again.
            if signature in self._seen_signatures:
                result, trace = record_trace(self.model, self._snapshot, args, kwargs)
                program = (
                    f"the model {trace}" if isinstance(trace, str) else self._load_program(Program.from_trace(trace))
                )
                self._programs[signature] = program
                return result
            if len(self._seen_signatures) >= _MAX_SEEN_SIGNATURE_COUNT:
                self._seen_signatures.clear()
            self._seen_signatures.add(signature)
        return self.model(*args, **kwargs)

    def explain_fallback(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        tensors: dict[int, Any] = {}
        program = self.find_program(compute_signature(args, kwargs, tensors), tensors)
        if program is None:
            return "the model has not yet been traced with these input shapes, dtypes, scalars and attributes"
        return program if isinstance(program, str) else ""


def _restore_dispatcher(model: Function, selection: KernelSelection) -> ProgramDispatcher:
    return ProgramDispatcher(model, selection, ModelSnapshot(model))


class SubmoduleDispatcher:
    """Runs the model's own `forward`, with each converted submodule replaced by its `ProgramDispatcher`."""

    def __init__(self, model: Any, dispatchers: Sequence[ProgramDispatcher]) -> None:
        self.model, self._dispatchers = model, dispatchers
        self._proxy_model = make_proxy_model(model, {dispatcher.model: dispatcher for dispatcher in dispatchers})

    def __reduce__(self) -> tuple[Any, ...]:
        return SubmoduleDispatcher, (self.model, self._dispatchers)

    @property
    def converted_call_count(self) -> int:
        return sum(dispatcher.converted_call_count for dispatcher in self._dispatchers)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._proxy_model(*args, **kwargs)

    def explain_fallback(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Return a reason only if every submodule falls back. Their inputs are unknown unless the model runs."""
        tensors: dict[int, Any] = {}
        compute_signature(args, kwargs, tensors)
        dense = {key: value for key, value in tensors.items() if isinstance(value, torch.Tensor)}
        reasons = [dispatcher.find_program(None, dense) for dispatcher in self._dispatchers]
        return str(reasons[0]) if all(reasons) else ""


class ConvertedModule(torch.nn.Module):
    """Computes the same function as `original`, and shares its weights, attributes and `state_dict` keys."""

    original: Any

    def __init__(self, dispatcher: ProgramDispatcher | SubmoduleDispatcher) -> None:
        super().__init__()
        self.training = getattr(dispatcher.model, "training", False)
        self._dispatcher = dispatcher
        self.original = dispatcher.model

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.original(*args, **kwargs)
        return self._dispatcher(*args, **kwargs)

    def why_original(self, /, *args: Any, **kwargs: Any) -> str:
        """Return why a call with these arguments would run the original ops, or "" if it would run the kernels."""
        return self._dispatcher.explain_fallback(args, kwargs)

    def _get_original_module(self) -> torch.nn.Module | None:
        """Return `original`, or None if it is a plain function or `__init__` has not assigned it yet."""
        module: torch.nn.Module | None = vars(self).get("_modules", {}).get("original")
        return module

    def __getattr__(self, name: str) -> Any:
        if name == "original" or name.startswith("_") or (module := self._get_original_module()) is None:
            return super().__getattr__(name)
        return getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        module = self._get_original_module()
        if name == "original" and hasattr(self, name):
            raise AttributeError("`original` is read-only: call kg.convert on the other model instead")
        if module is None or name.startswith("_") or name in vars(self) or hasattr(ConvertedModule, name):
            super().__setattr__(name, value)
        else:
            setattr(module, name, value)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        module = self._get_original_module()
        return super().state_dict(*args, **kwargs) if module is None else module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        module = self._get_original_module()
        return super().load_state_dict(*args, **kwargs) if module is None else module.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # A parent's `load_state_dict` recurses into `original` itself, and expects "original." in those keys.
        own_entries = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        state_dict.update({f"{prefix}original.{key.removeprefix(prefix)}": value for key, value in own_entries.items()})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

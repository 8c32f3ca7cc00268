"""Traces a model on its example inputs, without modifying the model or the inputs."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .._base.definitions import Argument, Function
from .._base.errors import UsageError
from .._suites.recipes import Recipe
from .._torch_support.argument_tree import flatten_arguments
from .._torch_support.devices import preserve_rng_state
from .._torch_support.exceptions import describe_exception
from .._torch_support.module_state import preserve_buffers_and_gradients
from .._torch_support.trial_arguments import TrialArguments
from .launchers import find_fallback_reason
from .module_proxy import make_proxy_model
from .programs import Program, TracedModule
from .snapshot import ModelSnapshot
from .tracing import compute_signature, record_trace


def is_interpreter_active(device: str) -> bool:
    """Return whether Triton's interpreter runs the kernels. Raises `UsageError` if they cannot run on `device`."""
    triton = importlib.import_module("triton")
    interpreted = bool(triton.knobs.runtime.interpret)
    if interpreted == isinstance(triton.language.sum, triton.JITFunction):
        raise UsageError("TRITON_INTERPRET has changed since Triton was imported: set it before Python starts")
    if device == "cpu" and not interpreted:
        cause = (
            'the model is on the CPU: move it, or pass device="cuda"'
            if torch.cuda.is_available()
            else "none is available"
        )
        raise UsageError(
            f"Triton kernels need a GPU, and {cause}. With TRITON_INTERPRET=1 they are gated on the CPU without timing"
        )
    return interpreted


def _copy_inputs(values: Sequence[Any], device: torch.device | None) -> list[Any]:
    """Generate the recipes in `values`, and copy the tensors with the strides and aliasing that the gate preserves."""
    recipes: list[tuple[str, Any]] = []
    build = flatten_arguments(list(values), "", (Recipe,), recipes)
    drawn = build([recipe.draw(device or "cpu") for _, recipe in recipes])
    trial = TrialArguments([Argument(f"input{index}", value) for index, value in enumerate(drawn)], device)
    tensors = [entry.tensor for entry in trial.take_inputs()]
    return trial.rebuild_arguments([t.new_empty_strided(t.shape, t.stride()).copy_(t) for t in tensors])


def split_keywords(values: Sequence[Any], keywords: Sequence[str]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return `(args, kwargs)`. The gate passes every value by position, with the values of `keywords` last."""
    positional_count = len(values) - len(keywords)
    return values[:positional_count], dict(zip(keywords, values[positional_count:], strict=True))


def _trace_once(model: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[ModelSnapshot, Program | str]:
    snapshot = ModelSnapshot(model)
    tensors: dict[int, Any] = {}
    compute_signature(args, kwargs, tensors)
    if reason := find_fallback_reason(*tensors.values()):
        return snapshot, f"the model cannot be traced: {reason}"
    try:
        _, trace = record_trace(model, snapshot, args, kwargs)
    except Exception as error:
        raise UsageError(f"the model fails on its inputs: {describe_exception(error)}") from None
    return snapshot, f"the model cannot be traced: it {trace}" if isinstance(trace, str) else Program.from_trace(trace)


@contextlib.contextmanager
def _preserve_model_state(model: Function, device: torch.device | None) -> Iterator[None]:
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        preserve_rng_state(str(device)),
        preserve_buffers_and_gradients([model]),
    ):
        yield


def trace_example(
    model: Function, values: Sequence[Any], keywords: Sequence[str], device: torch.device | None
) -> tuple[ModelSnapshot, Program | str]:
    """Return the snapshot that the program is valid for, and the program or the reason why tracing failed."""
    with _preserve_model_state(model, device):
        first_snapshot, program = _trace_once(model, *split_keywords(_copy_inputs(values, device), keywords))
        if first_snapshot.is_unchanged():
            return first_snapshot, program
        # The first call may have filled a cache, so trace again. If the model changes again, restore its attributes.
        second_snapshot, program = _trace_once(model, *split_keywords(_copy_inputs(values, device), keywords))
        if not second_snapshot.is_unchanged():
            first_snapshot.restore_attributes()
        return second_snapshot, program


class _SubmoduleTracer:
    """Intercepts the calls of one submodule, and traces the first call with each input signature."""

    def __init__(self, path: str, module: torch.nn.Module) -> None:
        self.part = TracedModule(path, module, ModelSnapshot(module), [])
        self.is_untraceable = False

    def trace_call(self, case: str, /, *args: Any, **kwargs: Any) -> Any:
        part = self.part
        part.cases.add(case)
        if not part.snapshot.is_unchanged():  # The parent module has assigned one of its attributes.
            part.snapshot, part.programs = ModelSnapshot(part.module), []
        tensors: dict[int, Any] = {}
        signature = compute_signature(args, kwargs, tensors)
        self.is_untraceable = (
            self.is_untraceable or torch.is_grad_enabled() or bool(find_fallback_reason(*tensors.values()))
        )
        if self.is_untraceable or any(program.trace.signature == signature for program in part.programs):
            return part.module(*args, **kwargs)
        result, trace = record_trace(part.module, part.snapshot, args, kwargs)
        if isinstance(trace, str):
            self.is_untraceable = True
        else:
            part.programs.append(Program.from_trace(trace))
        return result


def trace_submodules(
    model: torch.nn.Module, cases: Mapping[str, Sequence[Any]], keywords: Sequence[str], device: torch.device
) -> list[TracedModule]:
    """Trace the outermost traceable submodules on the inputs that `model` passes to them.

    The model runs once for each case and each level of the module tree.
    """
    tensors: dict[int, Any] = {}
    compute_signature(list(cases.values()), {}, tensors)
    if not all(isinstance(value, (torch.Tensor, Recipe)) for value in tensors.values()):
        return []  # An opaque argument, such as a key-value cache, cannot be copied, and each run could modify it.
    paths = {module: path for path, module in model.named_modules()}
    parts: list[TracedModule] = []
    visited, parents = {model}, [model]
    initial_snapshot = ModelSnapshot(model)
    while level := [
        child
        for parent in parents
        for child in parent.children()
        if child not in visited and not isinstance(child, torch.jit.ScriptModule)
    ]:
        visited.update(level)
        tracers = {module: _SubmoduleTracer(paths[module], module) for module in level}
        for case, values in cases.items():
            with _preserve_model_state(model, device):
                args, kwargs = split_keywords(_copy_inputs(values, device), keywords)
                try:
                    make_proxy_model(
                        model,
                        {module: functools.partial(tracer.trace_call, case) for module, tracer in tracers.items()},
                    )(*args, **kwargs)
                except Exception as error:
                    raise UsageError(f"the model fails on its inputs: {describe_exception(error)}") from None
                finally:
                    initial_snapshot.restore_attributes()
        # Also descend into modules that were never called, because they may be containers such as `ModuleList`.
        parents = [module for module, tracer in tracers.items() if tracer.is_untraceable or not tracer.part.programs]
        parts += [tracer.part for module, tracer in tracers.items() if module not in parents]
    return parts

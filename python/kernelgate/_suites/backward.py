"""Builds the kernels of backward passes: their last argument holds output gradients, and they return gradients."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from .._base.definitions import Argument, Function, Kernel, Op, Value
from .._base.errors import UsageError, WrongResult
from .._torch_support.argument_tree import find_leaves
from .._torch_support.dynamo import force_eager_mode
from .._torch_support.module_state import strip_compile_prefix, widen_parameters
from .._torch_support.reachability import find_reachable
from .._torch_support.result_tree import flatten_result
from .._torch_support.trial_arguments import TrialArguments
from .case import ReferenceMode
from .recipes import Recipe
from .reference_adapter import ReferenceAdapter

Parameters = dict[str, torch.Tensor]
GRADIENT_ARGUMENT = "grad_output"


def _compute_outputs(function: Function, arguments: Sequence[Any]) -> list[Any]:
    leaves: list[Any] = []
    with torch.enable_grad():
        flatten_result(function(*arguments), leaves)
    return leaves


def _is_differentiable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _find_differentiable_inputs(names: Sequence[str], arguments: Sequence[Any]) -> Parameters:
    leaves = [
        leaf for name, value in zip(names, arguments, strict=True) for leaf in find_leaves(value, name, torch.Tensor)
    ]
    first_paths = {id(tensor): (path, tensor) for path, tensor in reversed(leaves) if tensor.requires_grad}
    return dict(reversed(first_paths.values()))


def _find_trainable_parameters(function: Function) -> Parameters:
    found = find_reachable(function)
    named = {id(p): strip_compile_prefix(name) for m in found.modules for name, p in m.named_parameters()}
    parameters: Parameters = {}
    for n, parameter in enumerate(p for p in found.get_parameters() if p.requires_grad):
        name = named.get(id(parameter), "")
        parameters[name if name and name not in parameters else f"parameter {n}"] = parameter
    return parameters


def _find_graph_leaves(outputs: Sequence[Any]) -> list[torch.Tensor]:
    nodes = [output.grad_fn for output in outputs if _is_differentiable(output) and output.grad_fn]
    seen = set(nodes)
    for node in nodes:
        for parent, _ in node.next_functions:
            if parent and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _match_parameters(name: str, function: Function, expected: Parameters) -> list[torch.Tensor]:
    """Return the parameters of `function` that correspond to `expected`: by identity, else name, else order."""
    shared = {id(parameter) for parameter in expected.values()}
    own = _find_trainable_parameters(function)
    if not expected or all(id(parameter) in shared for parameter in own.values()):
        return list(expected.values())
    matched = [own[key] for key in expected] if own.keys() == expected.keys() else list(own.values())
    if [p.shape for p in matched] != [p.shape for p in expected.values()]:
        raise UsageError(f"cannot match the parameters of '{name}', {list(own)}, to the reference's, {list(expected)}")
    return matched


class _Graph(NamedTuple):
    outputs: list[Any]
    variables: list[torch.Tensor]


class _AutogradPasses:
    def __init__(self, function: Function, parameters: Sequence[torch.Tensor], names: Sequence[str]) -> None:
        self._function, self._parameters, self._names = function, list(parameters), names

    def run_forward(self, *arguments: Any) -> _Graph:
        inputs = arguments[:-1]
        variables = list(_find_differentiable_inputs(self._names, inputs).values())
        if ReferenceAdapter.mode != ReferenceMode.WIDENED:
            return _Graph(_compute_outputs(self._function, inputs), variables + self._parameters)
        # A gradient has its parameter's dtype, which would round the float64 result.
        with widen_parameters(find_reachable(self._function).get_layers(), self._parameters) as parameters:
            return _Graph(_compute_outputs(self._function, inputs), variables + parameters)

    def run_backward(self, *arguments: Any, state: _Graph) -> list[torch.Tensor]:
        gradients = arguments[-1]
        if len(state.outputs) != len(gradients):
            raise WrongResult("count", f"returned {len(state.outputs)} outputs, expected {len(gradients)}")
        indices = [n for n, gradient in enumerate(gradients) if gradient is not None]
        for n in indices:
            if not _is_differentiable(state.outputs[n]):
                raise WrongResult("gradient", f"output {n} has no gradient: wrap the kernel in an autograd.Function")
            if state.outputs[n].shape != gradients[n].shape:
                shapes = list(state.outputs[n].shape), list(gradients[n].shape)
                raise WrongResult("shape", f"output {n} has shape {shapes[0]}, expected {shapes[1]}")
        # Run on the calling thread, because the timer and the float64 dispatch mode are thread-local.
        with torch.autograd.set_multithreading_enabled(False):
            outputs, seeds = [state.outputs[n] for n in indices], [gradients[n] for n in indices]
            found = torch.autograd.grad(outputs, state.variables, seeds, allow_unused=True)
        pairs = zip(found, state.variables, strict=True)
        return [torch.zeros_like(variable) if g is None else g.to_dense() for g, variable in pairs]

    def run_both_passes(self, *arguments: Any) -> list[Any]:
        graph = self.run_forward(*arguments)
        return [*graph.outputs, *self.run_backward(*arguments, state=graph)]


def make_backward_kernels(
    op: Op, functions: dict[str, Function], device: torch.device, full: bool, clobbering_kernels: Collection[str]
) -> list[Kernel]:
    """Convert `op` to its backward pass, or to both passes if `full`, and return a kernel for each of `functions`.

    The first function determines the outputs and parameters. `clobbering_kernels` may overwrite the output gradients.
    """
    make_inputs, primary = op.make_inputs, next(iter(functions.values()))
    assert make_inputs

    def run_probe(arguments: Sequence[Argument]) -> tuple[list[Any], list[Any]]:
        trial = TrialArguments(arguments, device)
        values = trial.rebuild_arguments([given.tensor.clone() for given in trial.inputs])
        with force_eager_mode():
            return values, _compute_outputs(primary, values)

    def make_inputs_and_gradients(index: int, axes: dict[str, Value], on: torch.device, seed: int) -> list[Argument]:
        arguments = list(make_inputs(index, axes, on, seed))
        outputs = run_probe(arguments)[1]
        gradients = [Recipe(tuple(y.shape), y.dtype).draw(on) if _is_differentiable(y) else None for y in outputs]
        return [*arguments, Argument(GRADIENT_ARGUMENT, gradients, scalable=True, output_gradient=True)]

    op.make_inputs = make_inputs_and_gradients
    try:
        arguments = make_inputs(0, {}, device, 0)
        values, outputs = run_probe(arguments)
    except Exception:
        # The same exception is raised when the first trial is generated, and becomes each row's verdict.
        return [Kernel(op.name, name, function) for name, function in functions.items()]
    names = [argument.name for argument in arguments]
    variables, parameters = _find_differentiable_inputs(names, values), _find_trainable_parameters(primary)
    known = {id(tensor) for tensor in (*variables.values(), *parameters.values())}
    hidden = [
        leaf for leaf in _find_graph_leaves(outputs) if id(leaf) not in known and isinstance(leaf, torch.nn.Parameter)
    ]
    parameters |= {f"parameter {n}": leaf for n, leaf in enumerate(hidden, len(parameters))}
    if not (variables or parameters) or not any(map(_is_differentiable, outputs)):
        raise UsageError("there is no backward pass: no output depends on an input or parameter that has a gradient")

    forward_names = [f"output {n}" for n in range(len(outputs))] if full else []
    op.output_names = [*forward_names, *(f"gradient of {name}" for name in (*variables, *parameters))]
    kernels = []
    for name, function in functions.items():
        own = list(parameters.values()) if function is primary else _match_parameters(name, function, parameters)
        passes = _AutogradPasses(function, own, names)
        kernel = Kernel(
            op.name,
            name,
            passes.run_both_passes if full else passes.run_backward,
            user_callable=function,
            widens_parameters=True,
        )
        if name in clobbering_kernels:
            kernel.clobbers = [f"{GRADIENT_ARGUMENT}[{n}]" for n, y in enumerate(outputs) if _is_differentiable(y)]
        if not full:
            kernel.setup, kernel.setup_every_call = passes.run_forward, True
        kernels.append(kernel)
    return kernels

"""Finds the quantizable layers of an exported graph: matrix products and convolutions with constant weights."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

aten = torch.ops.aten
LAYER_PREFIX = "layer_"
_CONVOLUTIONS = {overload for op in (aten.conv1d, aten.conv2d, aten.conv3d) for overload in (op.default, op.padding)}


class Convolution(torch.nn.Module):
    def __init__(self, op: Any, weight: torch.Tensor, bias: torch.Tensor | None, settings: Sequence[Any]) -> None:
        super().__init__()
        self.op, self.settings = str(op.overloadpacket.__name__), list(settings)
        self.weight, self.bias = _make_frozen_parameter(weight), _make_frozen_parameter(bias)

    def forward(self, x: torch.Tensor) -> Any:
        return getattr(aten, self.op)(x, self.weight, self.bias, *self.settings)


def _make_frozen_parameter(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else torch.nn.Parameter(tensor.detach().contiguous(), requires_grad=False)


def _make_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> torch.nn.Linear | None:
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = _make_frozen_parameter(weight), _make_frozen_parameter(bias)
    return layer


def _get_operands(node: fx.Node) -> tuple[Any, ...] | None:
    """Return `(input, weight, bias)` if `node` is a matrix product or a convolution, and else None."""
    if node.kwargs:
        return None
    if node.target in (aten.linear.default, aten.matmul.default, aten.mm.default) or node.target in _CONVOLUTIONS:
        return (*node.args, None)[:3]
    return (node.args[1], node.args[2], node.args[0]) if node.target == aten.addmm.default else None


def _is_view(target: Any) -> bool:
    return target is operator.getitem or bool(getattr(target, "is_view", False))


def _find_constants(graph: fx.Graph) -> dict[fx.Node, str]:
    """Map each node that is a weight or a view of one, such as a slice of a packed weight, to the weight's name."""
    constants: dict[fx.Node, str] = {}
    for node in graph.nodes:
        if node.op == "get_attr":
            constants[node] = re.sub(rf"^(model\.|{LAYER_PREFIX})+|\.weight$", "", str(node.target))
        elif _is_view(node.target) and len(node.all_input_nodes) == 1 and node.all_input_nodes[0] in constants:
            constants[node] = constants[node.all_input_nodes[0]]
    return constants


def _evaluate_node(module: torch.nn.Module, node: fx.Node) -> Any:
    if node.op == "get_attr":
        return functools.reduce(getattr, str(node.target).split("."), module)
    arguments, keywords = fx.node.map_arg((node.args, node.kwargs), lambda source: _evaluate_node(module, source))
    return node.target(*arguments, **keywords)  # type: ignore[operator]


def _make_layer(
    module: torch.nn.Module, node: fx.Node, weight: fx.Node, bias: fx.Node | None
) -> torch.nn.Module | None:
    values = _evaluate_node(module, weight), None if bias is None else _evaluate_node(module, bias)
    if not values[0].is_floating_point():
        return None
    if node.target in _CONVOLUTIONS:
        return Convolution(node.target, *values, node.args[3:])
    return _make_linear(values[0] if node.target == aten.linear.default else values[0].transpose(0, -1), values[1])


def extract_layers(program: torch.export.ExportedProgram) -> fx.GraphModule:
    """Return a copy of the program's graph in which each quantizable layer is a submodule. Weights are shared."""
    module: Any = program.module(check_guards=False)
    graph = fx.Graph()
    results: Any = graph.graph_copy(module.graph, {})
    graph.output(tuple(results))
    attributes: dict[str, Any] = {}
    constants = _find_constants(graph)
    for node in list(graph.nodes):
        x, *parameters = _get_operands(node) or (None,)
        is_layer = parameters and x not in constants and all(part is None or part in constants for part in parameters)
        if node.target == aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target == aten.view.default:
            # Export drops a `contiguous` call that was a no-op on the example. A replaced layer may return other
            # strides, on which `view` would fail.
            node.target = aten.reshape.default
        elif is_layer and (layer := _make_layer(module, node, *parameters)) is not None:
            name = LAYER_PREFIX + re.sub(r"\W", "_", constants[parameters[0]], flags=re.ASCII)
            name = next(n for n in (name, *(f"{name}_{i + 2}" for i in range(len(attributes)))) if n not in attributes)
            attributes[name] = layer
            node.op, node.target, node.args = "call_module", name, (x,)
    for node in reversed(constants):
        if not node.users:
            graph.erase_node(node)
    for node in graph.find_nodes(op="get_attr"):
        value = _evaluate_node(module, node)
        node.target = f"constant{len(attributes)}"
        attributes[node.target] = value.detach() if isinstance(value, torch.Tensor) else value
    for node in graph.nodes:
        node.meta = {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}
    root = torch.nn.Module()
    for name, part in attributes.items():
        (root.register_buffer if isinstance(part, torch.Tensor) else root.add_module)(name, part)
    return fx.GraphModule(root, graph).eval()


def get_layers(graph: torch.nn.Module) -> dict[str, Any]:
    """Return the layers in execution order. Each name is `LAYER_PREFIX` followed by the path of the weight."""
    return {name: layer for name, layer in graph.named_children() if name.startswith(LAYER_PREFIX)}


class ActivationRanges(NamedTuple):
    """The (minimum, maximum) of a layer's inputs and outputs, each extended to include zero."""

    inputs: tuple[float, float] = (0.0, 0.0)
    outputs: tuple[float, float] = (0.0, 0.0)


def measure_activation_ranges(
    graph: torch.nn.Module, calls: Iterable[Sequence[torch.Tensor]]
) -> dict[str, ActivationRanges]:
    """Run `graph` on each item of `calls`, and return each layer's ranges. Leaves forward hooks on `graph`."""
    ranges = dict.fromkeys(get_layers(graph), ActivationRanges())

    def update_ranges(name: str, _: object, inputs: Sequence[torch.Tensor], output: torch.Tensor) -> None:
        pairs = zip(ranges[name], (inputs[0], output), strict=True)
        ranges[name] = ActivationRanges(
            *((min(low, float(t.min())), max(high, float(t.max()))) for (low, high), t in pairs)
        )

    for name, layer in get_layers(graph).items():
        layer.register_forward_hook(functools.partial(update_ranges, name))
    with torch.no_grad():
        for tensors in calls:
            graph(*tensors)
    return ranges

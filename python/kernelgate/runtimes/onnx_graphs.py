"""Exports a graph to ONNX, and reads the layers and operand dtypes of an ONNX file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnx_ir
import torch

from .fallbacks import ExecutedOp
from .layers import LAYER_PREFIX, Convolution, get_layers

OPSET = 20
_OPSET_FOR_BFLOAT16_CONVOLUTIONS = 22  # Many runtimes lack kernels for this opset, so it is not the default.
_WEIGHTED_OPS = ("MatMul", "Gemm", "Conv")
_CHANNELS_COMPARED = 4


def _compute_fingerprint(weight: torch.Tensor) -> torch.Tensor:
    """Return the normalized first rows of `weight`, whose first dimension is the output channel.

    The result is invariant under batch norm folding, which scales each output channel.
    """
    return torch.nn.functional.normalize(weight[:_CHANNELS_COMPARED].flatten(1).cpu().float()).abs()


def _name_layers(graph: Any, layers: dict[str, Any]) -> None:
    """Name each ONNX node after the layer with the same weight. The exporter's rewrites discard node names."""
    unmatched = {name: (layer.weight.shape, _compute_fingerprint(layer.weight)) for name, layer in layers.items()}
    for node in graph:
        if node.op_type not in _WEIGHTED_OPS or not node.inputs[1].is_initializer():
            continue
        values = node.inputs[1].const_value.numpy()
        if node.op_type != "Conv" and not node.attributes.get_int("transB", 0):
            values = values.T
        fingerprint = _compute_fingerprint(
            torch.from_numpy(values[:_CHANNELS_COMPARED].astype(numpy.float32)).reshape(-1, values[0].size)
        )
        for name, (shape, expected) in unmatched.items():
            if shape == values.shape and torch.allclose(fingerprint, expected, rtol=0.02, atol=1e-4):
                node.name = name
                del unmatched[name]
                break


def _match_weights_to_inputs(graph: Any) -> None:
    """Cast each weight to its input's dtype. Batch norm folding can leave bfloat16 weights in float32."""
    for node in graph:
        if node.op_type not in (*_WEIGHTED_OPS, "ConvTranspose") or (dtype := node.inputs[0].dtype) is None:
            continue
        for value in node.inputs[1:]:
            if value is not None and value.is_initializer() and value.const_value.dtype != dtype:
                value.const_value = onnx_ir.tensor(value.const_value.numpy().astype(dtype.numpy()), name=value.name)
                value.dtype = dtype


def export_graph(
    graph: torch.nn.Module, tensors: Sequence[torch.Tensor], inputs: list[str], outputs: list[str], path: Path
) -> None:
    layers = get_layers(graph)
    weights = [layer.weight for layer in layers.values() if isinstance(layer, Convolution)]
    opset = _OPSET_FOR_BFLOAT16_CONVOLUTIONS if any(weight.dtype == torch.bfloat16 for weight in weights) else OPSET
    program = torch.onnx.export(
        graph, tuple(tensors), input_names=inputs, output_names=outputs, opset_version=opset, verbose=False
    )
    assert program
    _match_weights_to_inputs(program.model.graph)
    _name_layers(program.model.graph, layers)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They contain stack traces with local paths.
    program.save(path)


def _load_without_weights(path: Path) -> Any:
    return onnx.load(path, load_external_data=False)


def is_layer(node: Any) -> bool:
    return bool(node.name.startswith(LAYER_PREFIX) and node.op_type in _WEIGHTED_OPS)


def read_layer_nodes(path: Path) -> list[Any]:
    return list(filter(is_layer, _load_without_weights(path).graph.node))


def read_onnx_ops(path: Path) -> list[ExecutedOp]:
    """Return the file's ops. A dequantized operand has its quantized dtype, because runtimes fuse the two ops."""
    graph = _load_without_weights(path).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    quantized_types: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "Constant":
            types[node.output[0]] = node.attribute[0].t.data_type or onnx.TensorProto.UNDEFINED
        elif node.op_type == "DequantizeLinear":
            quantized_types[node.output[0]] = types.get((node.input[2:] or node.input)[0], onnx.TensorProto.UNDEFINED)
        elif node.op_type == "TRT_FP4DynamicQuantize":
            types[node.output[0]] = onnx.TensorProto.FLOAT4E2M1
        elif node.op_type in ("Transpose", "Cast") and node.input[0] in quantized_types:
            quantized_types[node.output[0]] = quantized_types[node.input[0]]

    def get_operand_dtypes(node: Any) -> list[str]:
        element_types = filter(None, (quantized_types.get(name) or types.get(name) for name in node.input))
        return [onnx.helper.tensor_dtype_to_np_dtype(element_type).name for element_type in element_types]

    return [ExecutedOp(node.name, node.op_type, get_operand_dtypes(node)) for node in graph.node]


def find_quantized_layers(path: Path) -> list[str]:
    quantized_dtypes = ("int8", "uint8", "float8", "float4")
    layers = (
        executed_op
        for executed_op in read_onnx_ops(path)
        if executed_op.name.startswith(LAYER_PREFIX) and executed_op.op in _WEIGHTED_OPS
    )
    return [
        executed_op.name
        for executed_op in layers
        if any(dtype.startswith(quantized_dtypes) for dtype in executed_op.dtypes)
    ]


def restore_unquantized_consumers(path: Path, quantized_results: Sequence[str] = ()) -> None:
    """Rewrite the file so that only quantized layers read a dequantized activation.

    Quantizers pass it to every consumer of the original tensor, including residual additions. The outputs of the layers
    in `quantized_results` stay quantized for all consumers.
    """
    model = _load_without_weights(path)
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    dequantized = {name for name, node in producers.items() if node.op_type == "DequantizeLinear"}
    layers = [node for node in graph.node if is_layer(node) and node.input[1] in dequantized]
    layer_names = {node.name for node in layers}
    other_inputs = {name for node in graph.node if node.name not in layer_names for name in node.input}
    other_inputs |= {value.name for value in graph.output}
    for name in sorted(dequantized & other_inputs & {layer.input[0] for layer in layers}):
        unquantized = producers[producers[name].input[0]].input[0]
        if unquantized in producers and producers[unquantized].name in quantized_results:
            continue
        producers[name].output[0] = f"{name}.rounded"
        for layer in layers:
            layer.input[0] = f"{name}.rounded" if layer.input[0] == name else layer.input[0]
        graph.node.insert(
            list(graph.node).index(producers[name]), onnx.helper.make_node("Identity", [unquantized], [name])
        )
    onnx.save(model, path)


def has_external_data(path: Path) -> bool:
    """Return whether the weights are in a separate file, as they are above protobuf's limit of 2 GB."""
    return any(other != path for other in path.parent.glob(f"{path.name}*"))

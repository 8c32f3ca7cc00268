"""Static INT8, FP8 and NVFP4 quantization for TensorRT, with NVIDIA ModelOpt. Other layers run in float16."""

from __future__ import annotations

import contextlib
import copy
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import onnx
import torch

from .._base.errors import Unsupported
from .._torch_support.compat import expose_jit_script
from .layers import get_layers
from .onnx_graphs import find_quantized_layers, has_external_data, restore_unquantized_consumers
from .onnx_quantizer import CalibrationReader, require_layer_nodes
from .precision import MAX_VALUES, NVFP4_BLOCK_SIZE, Precision, Scheme
from .source import ONNX_FILE, Source
from .stages import suppress_output


@contextlib.contextmanager
def _preserve_onnx_runtime() -> Iterator[None]:
    """Revert ModelOpt's permanent patches to `onnxruntime.quantization`, which break the ONNX Runtime builds."""
    modules = [module for name, module in sys.modules.items() if name.startswith("onnxruntime.quantization")]
    values = [value for module in modules for name, value in vars(module).items() if not name.startswith("__")]
    classes = {value for value in values if isinstance(value, type) and value.__module__.startswith("onnxruntime")}
    attributes = [(owner, dict(vars(owner))) for owner in (*modules, *classes)]
    registries = [(value, dict(value)) for value in values if type(value) is dict]
    try:
        yield
    finally:
        for owner, saved in attributes:
            for name, value in saved.items():
                if vars(owner).get(name) is not value:
                    setattr(owner, name, value)
        for registry, entries in registries:
            registry.clear()
            registry.update(entries)


def _write_8_bit_model(source: Source, precision: Precision, path: Path) -> None:
    exported = source.onnx()
    nodes = require_layer_nodes(exported)
    with (
        source.stage("quantize"),
        tempfile.TemporaryDirectory(dir=source.cache_directory) as scratch_directory,
        _preserve_onnx_runtime(),
    ):
        from modelopt.onnx.quantization import quantize

        quantize(
            str(
                shutil.copytree(exported.parent, Path(scratch_directory, "copy")) / ONNX_FILE
            ),  # ModelOpt writes files next to its input, so it gets a copy.
            quantize_mode=precision,
            calibration_data_reader=CalibrationReader(source),
            calibration_method="max",
            calibration_eps=["cpu"],
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[f"^{node.name}$" for node in nodes],
            high_precision_dtype="fp16",
            use_external_data_format=has_external_data(exported),
            output_path=str(path),
            log_level="CRITICAL",
        )
        restore_unquantized_consumers(path)


def _make_nvfp4_nodes(graph: Any, node: Any, weight: Any, max_magnitude: float) -> list[Any]:
    """Return the quantization nodes to insert before `node`, in the form that ModelOpt's torch exporter emits.

    Redirects the first two inputs of `node` to their outputs.
    """
    make_node, name, blocks = onnx.helper.make_node, node.name, {"block_size": NVFP4_BLOCK_SIZE}
    scale = numpy.array(max_magnitude / MAX_VALUES["nvfp4"] / MAX_VALUES["fp8"] or 1, numpy.float32)
    graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}.scale"))
    graph.initializer.append(onnx.numpy_helper.from_array(weight, f"{name}.rows"))
    graph.value_info.append(onnx.helper.make_tensor_value_info(f"{name}.w", onnx.TensorProto.FLOAT16, weight.shape))
    settings = {"domain": "trt", "axis": -1, "scale_type": onnx.TensorProto.FLOAT8E4M3FN, **blocks}
    nodes = [
        make_node("TRT_FP4DynamicQuantize", [node.input[0], f"{name}.scale"], [f"{name}.x4", f"{name}.s8"], **settings),
        make_node("DequantizeLinear", [f"{name}.s8", f"{name}.scale"], [f"{name}.s"]),
        make_node("DequantizeLinear", [f"{name}.x4", f"{name}.s"], [f"{name}.x"], axis=-1, **blocks),
        make_node("TRT_FP4QDQ", [f"{name}.rows"], [f"{name}.w"], domain="trt", **blocks),
    ]
    if not _has_transposed_weight(node):
        nodes.append(make_node("Transpose", [f"{name}.w"], [f"{name}.columns"], perm=[1, 0]))
    node.input[:2] = [f"{name}.x", nodes[-1].output[0]]
    return nodes


def _has_transposed_weight(node: Any) -> bool:
    return any(attribute.name == "transB" and attribute.i for attribute in node.attribute)


def _write_nvfp4_model(source: Source, path: Path) -> None:
    """Insert NVFP4 nodes and let ModelOpt's exporter pack the weights, because its ONNX quantizer lacks NVFP4."""
    exported = source.onnx(torch.float16)
    layers = get_layers(source.graph())
    linear_names = [node.name for node in require_layer_nodes(exported) if node.op_type != "Conv"]
    selected_names = [name for name in linear_names if layers[name].in_features % NVFP4_BLOCK_SIZE == 0]
    if not selected_names:
        raise Unsupported(f"nothing to quantize: no linear layer has in_features divisible by {NVFP4_BLOCK_SIZE}")
    with source.stage("calibrate"):
        ranges = source.activation_ranges
    with source.stage("quantize"), _preserve_onnx_runtime():
        with expose_jit_script():  # ModelOpt 0.49 calls it on import.
            from modelopt.onnx.export import NVFP4QuantExporter

        model = onnx.load(exported)
        graph, nodes = model.graph, []
        for node in graph.node:
            if node.name in selected_names:
                weight = layers[node.name].weight.half().numpy(force=True)
                nodes += _make_nvfp4_nodes(graph, node, weight, max(map(abs, ranges[node.name].inputs)))
            nodes.append(copy.deepcopy(node))
        graph.ClearField("node")
        graph.node.extend(nodes)
        model.opset_import.append(onnx.helper.make_opsetid("trt", 1))
        model = NVFP4QuantExporter.process_model(model)
        used = {name for node in model.graph.node for name in node.input}
        for tensor in [tensor for tensor in model.graph.initializer if tensor.name not in used]:
            model.graph.initializer.remove(tensor)
        onnx.save(model, path)


def quantize_model(source: Source, precision: Precision) -> tuple[Path, Scheme]:
    def write_model(directory: Path) -> None:
        with suppress_output():
            if precision == "nvfp4":
                _write_nvfp4_model(source, directory / ONNX_FILE)
            else:
                _write_8_bit_model(source, precision, directory / ONNX_FILE)

    path = source.shared(f"modelopt-{precision}", write_model) / ONNX_FILE
    layers = find_quantized_layers(path)
    if precision == "nvfp4":
        return path, Scheme(precision, layers, "block", "block", static=True, rest="float16")
    # For FP8, ModelOpt multiplies its INT8 scales by 448 / 127. Using the full range would require dividing them.
    headroom = (MAX_VALUES["fp8"] / MAX_VALUES["int8"]) ** 2 if precision == "fp8" else 1.0
    return path, Scheme(precision, layers, "channel", "tensor", static=True, headroom=headroom, rest="float16")

"""Static INT8 and FP8 quantization for ONNX Runtime, with its own quantizer."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
from onnxruntime import quantization

from .._base.errors import Unsupported
from .onnx_graphs import (
    find_quantized_layers,
    has_external_data,
    is_layer,
    read_layer_nodes,
    restore_unquantized_consumers,
)
from .precision import MAX_VALUES, Precision, Scheme
from .source import ONNX_FILE, Source
from .stages import suppress_output


class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc, unused-ignore]
    def __init__(self, source: Source) -> None:
        names = source.get_input_names()
        self._sets = [
            dict(zip(names, (t.cpu().numpy() for t in tensors), strict=True)) for tensors in source.calibration()
        ]
        self.rewind()

    def get_next(self) -> dict[str, Any] | None:
        return next(self._remaining_sets, None)

    def get_first(self) -> dict[str, Any]:
        return self._sets[0]

    def rewind(self) -> None:
        self._remaining_sets = iter(self._sets)


def require_layer_nodes(exported: Path) -> list[Any]:
    if nodes := read_layer_nodes(exported):
        return nodes
    raise Unsupported("nothing to quantize: the model has no matrix product or convolution with constant weights")


def _compute_fp8_scales(model: Any, nodes: list[Any], ranges: Any) -> dict[str, Any]:
    """Return overrides that scale each tensor by its maximum magnitude.

    The quantizer's own FP8 scales clip at 4.5 standard deviations, which is too low for a skewed activation such as the
    output of a GELU.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    max_magnitudes = {name: numpy.abs(ranges[name].range_value).max() for name in ranges}
    max_magnitudes |= {
        node.input[1]: numpy.abs(onnx.numpy_helper.to_array(weights[node.input[1]])).max() for node in nodes
    }
    zero = numpy.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))
    return {
        name: [{"scale": numpy.array(max_magnitude / MAX_VALUES["fp8"] or 1, numpy.float32), "zero_point": zero}]
        for name, max_magnitude in max_magnitudes.items()
    }


def _optimize_model(exported: Path, optimized: Path) -> None:
    """Fuse each MatMul with its bias first. If the session did so after quantization, it would run in float32."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(optimized)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])


def _find_quantized_outputs(path: Path, has_integer_kernels: bool) -> list[str]:
    return [node.name for node in read_layer_nodes(path) if has_integer_kernels and node.op_type == "Conv"]


def _write_quantized_model(source: Source, precision: Precision, directory: Path, has_integer_kernels: bool) -> None:
    exported, is_int8 = source.onnx(), precision == "int8"
    require_layer_nodes(exported)
    external = has_external_data(exported)
    calibration = CalibrationReader(source)
    with tempfile.TemporaryDirectory(dir=source.cache_directory) as scratch_directory, suppress_output():
        optimized = Path(scratch_directory, ONNX_FILE)
        with source.stage("calibrate"):
            _optimize_model(exported, optimized)
            op_types = sorted({node.op_type for node in read_layer_nodes(optimized)})
            calibrator = quantization.create_calibrator(
                optimized, op_types, str(Path(scratch_directory, "observed.onnx")), use_external_data_format=external
            )
            calibrator.collect_data(calibration)
            ranges = calibrator.compute_data()
        with source.stage("quantize"):
            model, quant_types = (
                onnx.shape_inference.infer_shapes(onnx.load(optimized, load_external_data=False)),
                quantization.QuantType,
            )
            onnx.load_external_data_for_model(model, scratch_directory)
            nodes = [node for node in model.graph.node if is_layer(node)]
            for node in nodes:
                node.name = node.name.partition("/")[0]
            # The integer kernels require integer biases, and the convolution kernel also produces integer outputs.
            options = {
                "ActivationSymmetric": not is_int8,
                "QuantizeBias": has_integer_kernels,
                "OpTypesToExcludeOutputQuantization": [
                    op for op in op_types if op != "Conv" or not has_integer_kernels
                ],
                "TensorQuantOverrides": {} if is_int8 else _compute_fp8_scales(model, nodes, ranges),
            }
            quantizer = quantization.QDQQuantizer(
                model,
                per_channel=is_int8,
                reduce_range=False,
                weight_qType=quant_types.QInt8 if is_int8 else quant_types.QFLOAT8E4M3FN,
                activation_qType=quant_types.QUInt8 if is_int8 else quant_types.QFLOAT8E4M3FN,
                tensors_range=ranges,
                nodes_to_quantize=[node.name for node in nodes],
                nodes_to_exclude=[],
                op_types_to_quantize=op_types,
                extra_options=options,
            )
            quantizer.quantize_model()
            quantizer.model.save_model_to_file(str(directory / ONNX_FILE), external)
            restore_unquantized_consumers(
                directory / ONNX_FILE, _find_quantized_outputs(directory / ONNX_FILE, has_integer_kernels)
            )


def quantize_model(source: Source, precision: Precision) -> tuple[Path, Scheme]:
    has_integer_kernels = precision == "int8" and source.device.type == "cpu"
    path = (
        source.shared(
            f"onnxruntime-{precision}",
            lambda directory: _write_quantized_model(source, precision, directory, has_integer_kernels),
        )
        / ONNX_FILE
    )
    layers = find_quantized_layers(path)
    if precision == "fp8":
        return path, Scheme(precision, layers, "tensor", "tensor", static=True)
    outputs = _find_quantized_outputs(path, has_integer_kernels)
    return path, Scheme(precision, layers, "channel", "tensor", static=True, symmetric=False, outputs=outputs)

"""The stages of the TensorRT runtime that need no GPU. With TensorRT for RTX, they include building the engine."""

import importlib.util
import json

import pytest
import torch

from kernelgate import runtimes
from kernelgate.runtimes import tensor_rt
from kernelgate.runtimes.source import Source

BLACKWELL = (12, 0)
needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx") or importlib.util.find_spec("tensorrt") is not None,
    reason="needs TensorRT for RTX, and no other TensorRT",
)


@pytest.fixture(scope="module")
def source():
    layers = torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 32)
    calibration_sets = [[torch.randn(2, 16, 64)] for _ in range(4)]
    return Source(torch.nn.Sequential(*layers), calibration_sets[0], calibration=lambda: calibration_sets)


@needs_rtx
@pytest.mark.parametrize("precision", runtimes.find("tensorrt").capabilities.precisions)
def test_engine_builds_at_every_precision(source, precision):
    is_quantized = precision in ("int8", "fp8", "nvfp4")
    if is_quantized and not importlib.util.find_spec("modelopt"):
        pytest.skip("needs ModelOpt")
    path, scheme = tensor_rt.export_onnx(source, precision)
    assert (scheme and scheme.layers) == (["layer_0", "layer_2"] if is_quantized else None)
    assert b"layer_2" in tensor_rt.build_plan(source, path, precision, BLACKWELL).read_bytes()


@needs_rtx
def test_parse_error_names_unsupported_operator():
    source = Source(torch.linalg.det, [torch.randn(4, 4)])
    with pytest.raises(runtimes.BuildError, match=r"parse failed at \w+ \(Det\)"):
        tensor_rt.build_plan(source, source.onnx(), "fp32", BLACKWELL)


def test_onnx_runtime_quantizer_works_after_modelopt(source):
    pytest.importorskip("modelopt.onnx.quantization")
    tensor_rt.export_onnx(source, "int8")
    assert runtimes.find("onnxruntime").build(source, "int8").fallbacks == []


def test_layer_in_wider_dtype_is_reported_as_fallback():
    def make_engine_layer(layer, datatype):
        return {"Metadata": f"[ONNX Layer: {layer}][ONNX Layer: add]", "Inputs": [{"Format/Datatype": datatype}]}

    engine_layers = [
        make_engine_layer("layer_a", "Half"),
        make_engine_layer("layer_a", "Row major Int8 format"),
        make_engine_layer("layer_ab", "Half"),
    ]
    scheme = runtimes.Scheme("int8", ["layer_a", "layer_ab"], "channel", "tensor", static=True)
    fallbacks = tensor_rt.find_engine_fallbacks(json.dumps({"Layers": engine_layers}), scheme)
    assert fallbacks == [runtimes.Fallback("layer_ab", "float16")]

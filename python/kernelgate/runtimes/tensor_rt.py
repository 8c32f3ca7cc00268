"""The TensorRT and TensorRT for RTX backend. Engines are strongly typed, so the ONNX file determines every dtype."""

from __future__ import annotations

import importlib
import importlib.util
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.errors import Unsupported
from .plugin import Built, Capabilities, Deployment, Runtime, describe_missing_packages
from .precision import HALF_DTYPES, PRECISIONS, QUANTIZED_PRECISIONS, Fallback, Precision, Scheme
from .stages import BuildError

if TYPE_CHECKING:
    import torch

    from .source import Source

PLAN_FILE = "model.plan"
# Patterns for the dtype names in the engine inspector's output, narrowest first.
_DTYPES = {
    "fp4|e2m1": "nvfp4",
    "fp8|e4m3": "fp8",
    "int8": "int8",
    "bf16|bfloat": "bfloat16",
    "fp16|half": "float16",
    "fp32|float": "float32",
}


class TensorRTLibrary:
    """The `tensorrt` or `tensorrt_rtx` module, and its logged errors. A failing call only returns None or False."""

    _instance: TensorRTLibrary | None = None

    def __init__(self) -> None:
        self.is_rtx = importlib.util.find_spec("tensorrt") is None
        trt = self.trt = importlib.import_module("tensorrt_rtx" if self.is_rtx else "tensorrt")
        errors = self._errors = list[str]()

        class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()

    @classmethod
    def get_instance(cls) -> TensorRTLibrary:
        """Return the singleton with its errors cleared. TensorRT uses its first logger until the process exits."""
        cls._instance = cls._instance or TensorRTLibrary()
        cls._instance._errors.clear()
        return cls._instance

    def check_result(self, result: Any) -> Any:
        if result is None or result is False:
            raise RuntimeError(self._errors[0] if self._errors else "a TensorRT call failed without logging an error")
        return result

    def find_rtx_target(self, capability: tuple[int, int]) -> Any:
        return getattr(self.trt.ComputeCapability, "SM{}{}".format(*capability), None)


def export_onnx(source: Source, precision: Precision) -> tuple[Path, Scheme | None]:
    import torch

    if precision in QUANTIZED_PRECISIONS:
        from .model_optimizer import quantize_model

        return quantize_model(source, precision)
    return source.onnx(getattr(torch, HALF_DTYPES.get(precision, "float32"))), None


def build_plan(source: Source, onnx: Path, precision: Precision, capability: tuple[int, int]) -> Path:
    """Build the serialized engine and return its path. TensorRT for RTX can do so without a GPU."""

    def write_plan(directory: Path) -> None:
        with source.stage("parse"):
            library = TensorRTLibrary.get_instance()
            trt = library.trt
            builder = trt.Builder(library.logger)
            network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
            parser = trt.OnnxParser(network, library.logger)
            if not parser.parse_from_file(str(onnx)):
                error = library.check_result(parser.get_error(0) if parser.num_errors else None)
                node = f"{error.node_name()} ({error.node_operator()})" if error.node_name() else ""
                raise BuildError("parse", error.desc().partition("\n")[0], node)
        with source.stage("engine"):
            config = builder.create_builder_config()
            (config.set_flag if precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
            config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
            # Without a target, the engine must run on every GPU since Ampere, which excludes FP8 and NVFP4.
            if library.is_rtx and ((target := library.find_rtx_target(capability)) or precision in ("fp8", "nvfp4")):
                config.num_compute_capabilities = 1
                library.check_result(config.set_compute_capability(target or trt.ComputeCapability.CURRENT, 0))
            (directory / PLAN_FILE).write_bytes(library.check_result(builder.build_serialized_network(network, config)))

    return source.shared(f"tensorrt-{precision}", write_plan) / PLAN_FILE


def find_engine_fallbacks(engine_json: str, scheme: Scheme) -> list[Fallback]:
    """Return the quantized layers that run in a wider dtype, according to the engine inspector's JSON."""
    engine_layers = [
        engine_layer for engine_layer in json.loads(engine_json).get("Layers", []) if isinstance(engine_layer, dict)
    ]
    fallbacks = []
    for layer in scheme.layers:
        matching_layers = [
            engine_layer
            for engine_layer in engine_layers
            if f"[ONNX Layer: {layer}]" in engine_layer.get("Metadata", "")
        ]
        operands = [operand for engine_layer in matching_layers for operand in engine_layer.get("Inputs", [])]
        formats = " ".join(str(value) for operand in operands for key, value in operand.items() if "Datatype" in key)
        dtypes = [dtype for pattern, dtype in _DTYPES.items() if re.search(pattern, formats, re.IGNORECASE)]
        if dtypes and scheme.format not in dtypes:
            fallbacks.append(Fallback(layer, dtypes[0]))
    return fallbacks


class _Engine:
    """Holds the runtime and the engine, which must outlive the context."""

    def __init__(self, plan: Path, source: Source, stream: torch.cuda.Stream) -> None:
        self.library = library = TensorRTLibrary.get_instance()
        self.runtime = library.trt.Runtime(library.logger)
        self.engine = library.check_result(self.runtime.deserialize_cuda_engine(plan.read_bytes()))
        self.context = library.check_result(self.engine.create_execution_context())
        self.stream = stream
        engine_tensors = {self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)}
        self.names = [
            name if name in engine_tensors else "" for name in (*source.get_input_names(), *source.get_output_names())
        ]
        for name in engine_tensors:
            if self.engine.get_tensor_location(name) != library.trt.TensorLocation.DEVICE:
                raise Unsupported(f"the engine requires tensor {name} in host memory")

    def enqueue_inference(self, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        for name, tensor in zip(self.names, (*inputs, *outputs), strict=True):
            if name:
                self.library.check_result(self.context.set_tensor_address(name, tensor.data_ptr()))
        self.library.check_result(self.context.execute_async_v3(self.stream.cuda_stream))

    def inspect_layers(self) -> str:
        inspector = self.engine.create_engine_inspector()
        inspector.execution_context = self.context
        return str(inspector.get_engine_information(self.library.trt.LayerInformationFormat.JSON) or "{}")


class TensorRTRuntime(Runtime):
    description = "TensorRT or TensorRT for RTX, strongly typed"
    capabilities = Capabilities(
        devices=("cuda",),
        dtypes=("float32", "float16", "bfloat16", "int32", "int64", "bool"),
        precisions=PRECISIONS,
        packages=("onnx", "onnxscript", "tensorrt|tensorrt_rtx"),
        compute_capability=(7, 5),
    )

    def why_unavailable(self, device: str, dtype: str | None = None, precision: Precision = "fp32") -> str:
        quantizer = ("modelopt", "onnxruntime", "onnx_graphsurgeon") if precision in QUANTIZED_PRECISIONS else ()
        return super().why_unavailable(device, dtype, precision) or describe_missing_packages(quantizer)

    def build(self, source: Source, precision: Precision) -> Built:
        import torch

        from .fallbacks import find_fallbacks
        from .io_binding import copy_files, create_stream, require_bindable, wrap_launch
        from .onnx_graphs import read_onnx_ops

        require_bindable(source)
        onnx, scheme = export_onnx(source, precision)
        capability, stream = torch.cuda.get_device_capability(source.device), create_stream(source)
        assert stream is not None
        try:
            with torch.cuda.device(source.device):
                plan = build_plan(source, onnx, precision, capability)
                with source.stage("load"):
                    engine = _Engine(plan, source, stream)
                with source.stage("run"):
                    function = wrap_launch(source, engine.enqueue_inference, stream)
                    function(*source.arguments())
        except BuildError as error:
            if (
                error.stage != "parse"
                and TensorRTLibrary.get_instance().is_rtx
                and not TensorRTLibrary.get_instance().find_rtx_target(capability)
            ):
                reason = "TensorRT for RTX does not list this GPU (compute capability {}.{})".format(*capability)
                raise Unsupported(f"{reason}, and its {error.stage} stage failed: install tensorrt") from error
            raise

        def save_model(directory: Path) -> Deployment:
            copy_files(plan.parent, directory)
            library = "TensorRT for RTX" if engine.library.is_rtx else "TensorRT"
            version = engine.library.trt.__version__
            return Deployment("tensorrt", note=f"The server needs {library} {version} and this kind of GPU.")

        fallbacks = find_fallbacks(read_onnx_ops(onnx), precision)
        fallbacks += find_engine_fallbacks(engine.inspect_layers(), scheme) if scheme else []
        notes = (
            ["ModelOpt quantized no layer, so the whole model runs in float16"] if scheme and not scheme.layers else []
        )
        size_bytes = plan.stat().st_size
        return Built(
            function, size_bytes, engine.engine.device_memory_size_v2, fallbacks, scheme, notes, save=save_model
        )

"""The ONNX Runtime backend, on the CPU or with the CUDA provider. It binds torch's tensors without copying them."""

from __future__ import annotations

import importlib.metadata
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .plugin import Built, Capabilities, Deployment, Runtime
from .precision import HALF_DTYPES, QUANTIZED_PRECISIONS, Precision
from .stages import BuildError

if TYPE_CHECKING:
    import torch

    from .fallbacks import ExecutedOp
    from .io_binding import LaunchFunction
    from .source import Source

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4  # The log severity. Errors are also raised as exceptions.
_INT8_REWRITES = ["ReluQuantRewrite", "ClipQuantRewrite"]
_DTYPES = {"float": "float32", "double": "float64", "MLFloat16": "float16", "BFloat16": "bfloat16"}


def _create_session(path: Path, provider: str, settings: dict[str, str], profile: Path, entries: dict[str, str]) -> Any:
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads() if provider == _CPU else 1
    options.enable_profiling, options.profile_file_prefix = True, str(profile)
    # Spinning threads would slow the baseline, whose timed calls are interleaved with this session's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, the faster 8-bit matrix product overflows.
    options.add_session_config_entry("session.x64quantprecision", "1")
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    disabled_optimizers = _INT8_REWRITES if entries["disable_quant_qdq"] == "1" else []
    providers = [(provider, settings)]
    return onnxruntime.InferenceSession(
        path, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled_optimizers
    )


def open_session(
    path: Path, provider: str, settings: dict[str, str], profile: Path, fuses_quantization: bool = True
) -> Any:
    """Return a session that runs every node on `provider`, or raise `BuildError`.

    By default, ONNX Runtime would fall back to the CPU without an error.
    """
    entries = {
        "disable_quant_qdq": str(int(not fuses_quantization)),
        "disable_cpu_ep_fallback": str(int(provider != _CPU)),
    }
    try:
        session = _create_session(path, provider, settings, profile, entries)
    except Exception as error:
        if "fallback to CPU" not in str(error):
            raise
        # The error does not name the nodes, so create a session with fallback enabled only to query the assignment.
        entries |= {"disable_cpu_ep_fallback": "0", "record_ep_graph_assignment_info": "1"}
        session = _create_session(path, provider, settings, profile, entries)
        if session.get_providers()[0] == provider:
            subgraphs = [
                subgraph for subgraph in session.get_provider_graph_assignment_info() if subgraph.ep_name != provider
            ]
            nodes = [f"{node.name} ({node.op_type})" for subgraph in subgraphs for node in subgraph.get_nodes()]
            reason = f"{provider} cannot run it, so it would run on the CPU"
            raise BuildError("session", reason, ", ".join(nodes[:3]) + ", ..." * (len(nodes) > 3)) from error
    if session.get_providers()[0] != provider:
        raise BuildError("session", f"{provider} did not load, so everything would run on the CPU")
    return session


def _make_launcher(session: Any, source: Source) -> LaunchFunction:
    import onnxruntime
    from torch.onnx._internal.exporter._core import torch_dtype_to_onnx_dtype

    device_type, device_index = source.device.type, source.device.index or 0
    binding, options = session.io_binding(), onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    session_inputs = {value.name for value in session.get_inputs()}
    examples = [*source.tensors(), *source.outputs]
    binders = [(binding.bind_input if name in session_inputs else None, name) for name in source.get_input_names()]
    binders += [(binding.bind_output, name) for name in source.get_output_names()]
    tensor_specs = [(int(torch_dtype_to_onnx_dtype(tensor.dtype)), list(tensor.shape)) for tensor in examples]

    def launch_session(inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        for (bind, name), (dtype, shape), tensor in zip(binders, tensor_specs, (*inputs, *outputs), strict=True):
            if bind:
                bind(name, device_type, device_index, dtype, shape, tensor.data_ptr())
        session.run_with_iobinding(binding, options)

    return launch_session


def _parse_profile(profile: str) -> tuple[list[ExecutedOp], int | None]:
    """Return the ops of the profiled call, and the peak memory in bytes excluding weights, or None if not recorded."""
    from .fallbacks import ExecutedOp

    events = json.loads(Path(profile).read_text())
    kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    executed_ops = []
    for kernel in kernels:
        types = [name for operand in kernel["args"]["input_type_shape"] for name in operand]
        name = re.sub(
            r"^(InsertedPrecisionFreeCast_|fused )+|(/.*|_token_\d+|_nchwc)?_kernel_time$", "", kernel["name"]
        )
        executed_ops.append(
            ExecutedOp(name, kernel["args"]["op_name"], [_DTYPES.get(kind, kind.lower()) for kind in types])
        )
    memory_records = [kernel["args"] for kernel in kernels if "mem_bytes_in_use" in kernel["args"]]
    if not memory_records:
        return executed_ops, None
    initial_bytes = int(memory_records[0]["mem_bytes_in_use"]) - int(memory_records[0]["mem_in_use_delta"])
    return executed_ops, max(int(record["mem_bytes_in_use"]) for record in memory_records) - initial_bytes


class OnnxRuntime(Runtime):
    description = "ONNX Runtime, on torch's own buffers"
    capabilities = Capabilities(
        precisions=("fp32", "tf32", "fp16", "bf16", "int8", "fp8"), packages=("onnx", "onnxscript", "onnxruntime")
    )

    def why_unavailable(self, device: str, dtype: str | None = None, precision: Precision = "fp32") -> str:
        if reason := super().why_unavailable(device, dtype, precision):
            return reason
        if device == "cpu":
            return (
                "its CPU provider has no bfloat16 matrix product" if dtype == "bfloat16" or precision == "bf16" else ""
            )
        is_for_gpu = any(importlib.metadata.distributions(name="onnxruntime-gpu"))
        return "" if is_for_gpu else "the installed build has no CUDA provider: replace it with onnxruntime-gpu"

    def build(self, source: Source, precision: Precision) -> Built:
        import torch

        from .fallbacks import find_fallbacks, is_quantized_matmul
        from .io_binding import copy_files, create_stream, require_bindable, wrap_launch

        require_bindable(source)
        scheme = None
        if precision in QUANTIZED_PRECISIONS:
            from .onnx_quantizer import quantize_model

            path, scheme = quantize_model(source, precision)
        else:
            path = source.onnx(getattr(torch, HALF_DTYPES.get(precision, "float32")))

        # ONNX Runtime's quantization rewrites treat FP8 as INT8: they drop a ReLU or produce an invalid graph.
        fuses_quantization = precision != "fp8"
        stream = create_stream(source)
        gpu_options = {"use_tf32": str(int(precision == "tf32"))} if stream else {}
        placement = (
            {"device_id": str(source.device.index), "user_compute_stream": str(stream.cuda_stream)} if stream else {}
        )
        with tempfile.TemporaryDirectory(dir=source.cache_directory) as scratch_directory:
            with source.stage("session"):
                provider = _CUDA if stream else _CPU
                session = open_session(
                    path, provider, gpu_options | placement, Path(scratch_directory, "calls"), fuses_quantization
                )
            with source.stage("run"):
                function = wrap_launch(source, _make_launcher(session, source), stream)
                function(*source.arguments())
                executed_ops, workspace = _parse_profile(session.end_profiling())

        def save_model(directory: Path) -> Deployment:
            copy_files(path.parent, directory)
            return Deployment("onnxruntime", gpu_options)

        size_bytes = sum(file.stat().st_size for file in path.parent.iterdir())
        built = Built(
            function,
            size_bytes,
            workspace,
            find_fallbacks(executed_ops, precision),
            scheme,
            save=save_model if fuses_quantization else None,
        )
        built.emulated = scheme is not None and not any(
            is_quantized_matmul(executed_op, precision) for executed_op in executed_ops
        )
        return built

"""Wraps a runtime that takes raw addresses, and has its own CUDA stream, so that it behaves like a torch op."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from .._base.definitions import Function
from .._base.errors import Unsupported
from .source import Source

LaunchFunction = Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], None]
_ALIGNMENT = 256  # In bytes. TensorRT requires it, and ONNX Runtime's kernels get it from its own allocator.


def require_bindable(source: Source) -> None:
    if not source.outputs or any(tensor.numel() == 0 for tensor in (*source.tensors(), *source.outputs)):
        raise Unsupported("the runtime cannot bind an empty tensor, and needs at least one tensor output")


def copy_files(source_directory: Path, target_directory: Path) -> None:
    """Copy the files only. `shutil.copytree` would also copy the private mode of the temporary `source_directory`."""
    for file in source_directory.iterdir():
        shutil.copyfile(file, target_directory / file.name)


def create_stream(source: Source) -> torch.cuda.Stream | None:
    """Return a dedicated stream, or None on the CPU.

    An ONNX Runtime session cannot change its stream, and TensorRT synchronizes when it runs on the default stream.
    """
    return torch.cuda.Stream(source.device) if source.device.type == "cuda" else None


def wrap_launch(source: Source, launch: LaunchFunction, stream: torch.cuda.Stream | None) -> Function:
    """Return a function with the source's signature. It allocates new outputs and calls `launch(inputs, outputs)`."""
    device = source.device
    output_specs = [(tensor.shape, tensor.dtype) for tensor in source.outputs]
    fence = torch.cuda.Event() if stream else None

    def call_flat(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in output_specs]
        if stream is None or fence is None:
            launch(inputs, outputs)
            return outputs
        aligned = [tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor for tensor in inputs]
        current = torch.cuda.current_stream(device)
        fence.record(current)
        fence.wait(stream)
        launch(aligned, outputs)
        # Any reuse of these tensors' memory is ordered after this wait, so `record_stream` is not needed.
        fence.record(stream)
        fence.wait(current)
        return outputs

    return source.nested(call_flat)

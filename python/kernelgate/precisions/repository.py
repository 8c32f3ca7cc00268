"""Writes a build as a model of Triton Inference Server's repository."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.errors import Unsupported, UsageError
from .._base.text import format_dtype
from ..runtimes.plugin import Built, Deployment

if TYPE_CHECKING:
    import torch

    from ..runtimes.source import Source

CONFIG_FILE, VERSION = "config.pbtxt", "1"
_FIRST_LINE = "# Written by `kernelgate matrix`.\n"
_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16", "bool": "BOOL"}


def make_model_names(name: str, cases: Sequence[str]) -> dict[str, str]:
    """Return a distinct model name for each case, because each build is gated only for its own shapes."""
    names: dict[str, str] = {}
    for index, case in enumerate(cases):
        safe_name = (
            re.sub(r"[^A-Za-z0-9]+", "_", f"{name}_{case}" if len(cases) > 1 else name).strip("_")[:100] or "model"
        )
        names[case] = f"{safe_name}__{index}" if safe_name in names.values() else safe_name
    return names


def _format_tensor_config(kind: str, name: str, tensor: torch.Tensor) -> str:
    dtype = format_dtype(tensor.dtype)
    if dtype not in _TYPES and not re.fullmatch(r"u?int\d+", dtype):
        raise Unsupported(f"Triton Inference Server has no data type for {dtype}")
    shape = f"dims: {list(tensor.shape)}" if tensor.dim() else "dims: [1] reshape { shape: [] }"
    return f'{kind} {{ name: "{name}" data_type: TYPE_{_TYPES.get(dtype, dtype.upper())} {shape} }}'


def _format_model_config(name: str, source: Source, deployment: Deployment) -> str:
    lines = [f'name: "{name}"', f"backend: {json.dumps(deployment.backend)}", "max_batch_size: 0"]
    lines += [
        _format_tensor_config("input", *pair) for pair in zip(source.get_input_names(), source.tensors(), strict=True)
    ]
    lines += [
        _format_tensor_config("output", *pair) for pair in zip(source.get_output_names(), source.outputs, strict=True)
    ]
    on_gpu = source.device.type == "cuda"
    lines.append(f"instance_group {{ count: 1 kind: KIND_{'GPU' if on_gpu else 'CPU'} }}")
    if deployment.backend == "python" and on_gpu:
        lines.append('parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }')
    if deployment.gpu_options:
        lines.append('optimization { execution_accelerators { gpu_execution_accelerator {\n  name: "cuda"')
        lines += [
            f"  parameters {{ key: {json.dumps(k)} value: {json.dumps(v)} }}" for k, v in deployment.gpu_options.items()
        ]
        lines.append("} } }")
    return _FIRST_LINE + "".join(f"{line}\n" for line in lines)


def write_model(model_directory: Path, source: Source, built: Built) -> Deployment:
    if built.save is None:
        raise Unsupported("its runtime cannot save a model")
    (model_directory / VERSION).mkdir(parents=True)
    deployment = built.save(model_directory / VERSION)
    (model_directory / CONFIG_FILE).write_text(
        _format_model_config(model_directory.name, source, deployment), encoding="utf-8"
    )
    return deployment


def require_replaceable_model(model_directory: Path) -> None:
    config = model_directory / CONFIG_FILE
    if model_directory.exists() and not (config.is_file() and config.read_bytes().startswith(_FIRST_LINE.encode())):
        raise UsageError(f"{model_directory} was not written by `kernelgate matrix`, so it is not overwritten")


def install_model(staged_directory: Path, model_directory: Path) -> None:
    """Replace the config and the version in `model_directory`, and keep its other files. Needs one file system."""
    model_directory.mkdir(parents=True, exist_ok=True)
    (staged_directory / CONFIG_FILE).replace(model_directory / CONFIG_FILE)
    if (model_directory / VERSION).exists():
        shutil.rmtree(model_directory / VERSION)
    (staged_directory / VERSION).rename(model_directory / VERSION)

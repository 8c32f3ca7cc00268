"""Device selection, and moving tensors and modules between devices."""

from __future__ import annotations

import contextlib
import copy
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _core
from .._base.definitions import Function
from .._base.errors import UsageError


def is_on_device(device: torch.device, tensor: torch.Tensor) -> bool:
    return tensor.device.type == device.type and device.index in (None, tensor.device.index)


def copy_to_device(device: torch.device | None, tensor: torch.Tensor) -> torch.Tensor:
    if device is None or is_on_device(device, tensor):
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device).copy_(tensor)


@contextlib.contextmanager
def preserve_rng_state(device: str) -> Iterator[None]:
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    with torch.random.fork_rng(range(gpus)):
        yield


def has_gpu() -> bool:
    return _core.is_cuda_build and torch.cuda.is_available()


def resolve_device(requested: str, tensors: Sequence[torch.Tensor]) -> str:
    if requested == "auto":
        devices = [tensor.device for tensor in tensors]
        on_gpu = [device for device in devices if device.type == "cuda"]
        requested = str(on_gpu[0]) if on_gpu else "cpu" if devices or not has_gpu() else "cuda"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", requested):
        raise UsageError(f"device={requested!r}: expected 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if requested != "cpu" and not (has_gpu() and (torch.device(requested).index or 0) < torch.cuda.device_count()):
        raise UsageError(f"device={requested!r}: there is no such GPU, or kernelgate was built without CUDA")
    return requested


def move_module_to_device(function: Function, device: torch.device, copies: dict[int, Any]) -> Function:
    """Return `function`, or a copy on `device` if it is a module on another device.

    `copies` is the `deepcopy` memo. Passing the same one for several modules keeps their shared weights shared.
    """
    if not isinstance(function, torch.nn.Module):
        return function
    if all(is_on_device(device, tensor) for tensor in itertools.chain(function.parameters(), function.buffers())):
        return function
    return copy.deepcopy(function, copies).to(device)

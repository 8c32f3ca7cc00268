"""Enables TF32 for the duration of a call."""

from __future__ import annotations

from typing import Any

import torch

from .._base.definitions import Function


def wrap_with_tf32(function: Function) -> Function:
    # The `torch.backends` properties are slow enough to add measurably to a small model's host time.
    setters = torch._C._set_cublas_allow_tf32, torch._C._set_cudnn_allow_tf32

    def call_with_tf32(*arguments: Any) -> Any:
        for set_allow_tf32 in setters:
            set_allow_tf32(True)
        try:
            return function(*arguments)
        finally:
            for set_allow_tf32 in setters:
                set_allow_tf32(False)

    return call_with_tf32

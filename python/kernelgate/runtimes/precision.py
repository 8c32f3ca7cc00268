"""The precisions that a runtime can build, and how a build describes its quantization. Does not import torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# "fp32" means the function as written, which may use any dtype outside a matrix.
Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8", "nvfp4"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "tf32", "fp16", "bf16", "int8", "fp8", "nvfp4")
QUANTIZED_PRECISIONS: tuple[Precision, ...] = ("int8", "fp8", "nvfp4")
HALF_DTYPES: dict[str, str] = {"fp16": "float16", "bf16": "bfloat16"}
MAX_VALUES: dict[str, float] = {"int8": 127.0, "fp8": 448.0, "nvfp4": 6.0}  # The largest finite value of each format.
NVFP4_BLOCK_SIZE = 16


@dataclass(frozen=True)
class Scheme:
    """How a build quantizes. The matrix simulates the scheme with its own scales to derive the error tolerance."""

    format: Precision
    layers: Sequence[str]  # Names of the modules in `Source.graph()`.
    weights: Literal["tensor", "channel", "block"]  # The granularity of the scales.
    activations: Literal["tensor", "row", "block"]
    static: bool  # If true, activation scales come from the calibration inputs instead of each call's inputs.
    symmetric: bool = True  # If false, activations have a zero point.
    headroom: float = 1.0  # The ratio of each scale to the smallest one that avoids clipping.
    outputs: Sequence[str] = ()  # The layers whose outputs are also quantized.
    rest: str = "float32"  # The dtype of the ops that are not quantized.


@dataclass(frozen=True)
class Fallback:
    """A layer that runs in `precision` instead of the requested precision."""

    layer: str
    precision: str

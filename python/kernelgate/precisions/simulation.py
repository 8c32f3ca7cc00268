"""A cell's reference: the float32 model, with simulated quantization in the run that sets the gate's tolerance."""

from __future__ import annotations

import copy
from typing import Any

import torch

from .._base.definitions import Function
from .._suites.case import ReferenceMode
from .._suites.reference_adapter import ReferenceAdapter
from ..runtimes.layers import ActivationRanges, get_layers
from ..runtimes.precision import HALF_DTYPES, MAX_VALUES, NVFP4_BLOCK_SIZE, Precision, Scheme
from ..runtimes.source import Source

_MIN_SCALE = 1e-300


def _round_to_fp8(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-MAX_VALUES["fp8"], MAX_VALUES["fp8"]).to(torch.float8_e4m3fn).double()


def _round_to_fp4(values: torch.Tensor) -> torch.Tensor:
    """E2M1 has a spacing of 0.5 below 2, of 1 from 2 to 4, and of 2 from 4 to its maximum, 6."""
    size = values.abs()
    step = torch.exp2((size >= 2).double() + (size >= 4).double() - 1)
    return ((values / step).round() * step).clamp(-MAX_VALUES["nvfp4"], MAX_VALUES["nvfp4"])


def _round_to_nvfp4(values: torch.Tensor, max_magnitude: torch.Tensor) -> torch.Tensor:
    """Each block has an FP8 scale, which is multiplied by one scale for the whole tensor."""
    blocks = values.unflatten(-1, (-1, NVFP4_BLOCK_SIZE))
    tensor_scale = (max_magnitude / MAX_VALUES["nvfp4"] / MAX_VALUES["fp8"]).clamp_min(_MIN_SCALE)
    scales = _round_to_fp8(blocks.abs().amax(dim=-1, keepdim=True) / MAX_VALUES["nvfp4"] / tensor_scale) * tensor_scale
    return (_round_to_fp4(blocks / scales.clamp_min(_MIN_SCALE)) * scales).flatten(-2)


def _round_with_zero_point(values: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    scale = ((high - low) / 255).clamp_min(_MIN_SCALE)
    zero = (-low / scale).round()
    return (((values / scale).round() + zero).clamp(0, 255) - zero) * scale


def _compute_range(values: torch.Tensor, granularity: str) -> tuple[torch.Tensor, torch.Tensor]:
    all_dimensions = tuple(range(values.dim()))
    dimensions = {"channel": all_dimensions[1:], "row": all_dimensions[-1:]}.get(granularity, all_dimensions)
    return values.amin(dimensions, keepdim=True).clamp_max(0), values.amax(dimensions, keepdim=True).clamp_min(0)


def fake_quantize(
    tensor: torch.Tensor, scheme: Scheme, is_weight: bool, calibrated: tuple[float, float] | None = None
) -> torch.Tensor:
    """Quantize and dequantize `tensor` in float64, which the gate does not round to the declared precision."""
    values = tensor.double()
    if calibrated is None:
        low, high = _compute_range(values, scheme.weights if is_weight else scheme.activations)
    else:
        low, high = values.new_tensor(calibrated)
    max_magnitude = torch.maximum(-low, high)
    if scheme.format == "nvfp4":
        return _round_to_nvfp4(values, max_magnitude.squeeze()).to(tensor.dtype)
    if not (scheme.symmetric or is_weight):
        return _round_with_zero_point(values, low, high).to(tensor.dtype)
    scale = (max_magnitude * scheme.headroom / MAX_VALUES[scheme.format]).clamp_min(_MIN_SCALE)
    codes = _round_to_fp8(values / scale) if scheme.format == "fp8" else (values / scale).round().clamp(-128, 127)
    return (codes * scale).to(tensor.dtype)


class _SimulatedLayer(torch.nn.Module):
    def __init__(self, layer: Any, scheme: Scheme, ranges: ActivationRanges | None, rounds_result: bool) -> None:
        super().__init__()
        self.layer = copy.deepcopy(layer).requires_grad_(False)
        self.layer.weight.copy_(fake_quantize(layer.weight.detach(), scheme, True))
        self.scheme, self.ranges, self.rounds_result = scheme, ranges, rounds_result

    def forward(self, x: torch.Tensor) -> Any:
        result = self.layer(fake_quantize(x, self.scheme, False, self.ranges and self.ranges.inputs))
        return (
            fake_quantize(result, self.scheme, False, self.ranges and self.ranges.outputs)
            if self.rounds_result
            else result
        )


def make_simulated_model(source: Source, scheme: Scheme) -> Function:
    """Use only `scheme` from the build and compute the scales here, so that a wrong scale in the build is detected."""
    graph = source.graph()
    layers = get_layers(graph)
    for name in scheme.layers:
        ranges = source.activation_ranges[name] if scheme.static else None
        graph.add_module(name, _SimulatedLayer(layers[name], scheme, ranges, name in scheme.outputs))
    return source.nested(graph)


def get_declared_precision(precision: Precision, scheme: Scheme | None) -> str:
    """Return the `precision` option for the gate, which makes its lower-precision run unless that is "full".

    A quantized float32 model declares "tf32" to enable that run. TF32's rounding is negligible beside 8-bit rounding.
    """
    if scheme is None:
        return {"fp32": "full", "tf32": "tf32", **HALF_DTYPES}[precision]
    if scheme.rest != "float32":
        return scheme.rest
    return "tf32" if scheme.layers else "full"


def make_reference(source: Source, scheme: Scheme | None, failures: list[Exception]) -> Function:
    """Return a reference that runs the simulated model for R, and the plain model for the baseline and for T.

    The gate suppresses exceptions in the lower-precision run, so they are also appended to `failures`.
    """
    model = source.function
    lowered = make_simulated_model(source, scheme) if scheme and scheme.layers else model

    def run_reference(*arguments: Any) -> Any:
        if ReferenceAdapter.mode != ReferenceMode.ALTERED:
            return model(*arguments)
        # On the fast path a transformer layer is a single op, so the gate could not round its intermediate results.
        was_fastpath_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            return lowered(*arguments)
        except Exception as error:
            failures.append(error)
            raise
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fastpath_enabled)

    run_reference.__wrapped__ = model  # type: ignore[attr-defined]
    return run_reference

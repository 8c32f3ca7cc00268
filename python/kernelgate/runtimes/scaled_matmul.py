"""INT8 and FP8 linear layers on PyTorch's scaled matrix products, with activation scales computed on each call."""

from __future__ import annotations

import torch

from .._base.text import format_dtype
from .layers import get_layers
from .precision import MAX_VALUES, Precision, Scheme

_FP8 = torch.float8_e4m3fn
_MIN_MAGNITUDE = 1e-30  # Avoids 0 / 0 on an all-zero tensor.
_MIN_INT8_ROW_COUNT, _PADDED_ROW_COUNT = 17, 32  # The cuBLAS INT8 product requires more than 16 rows.
_GPU_SIZE_MULTIPLES = {"int8": 8, "fp8": 16}


def _quantize_int8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(dim=1, keepdim=True).float().clamp_min(_MIN_MAGNITUDE) / MAX_VALUES["int8"]
    return (rows / scales).round().to(torch.int8), scales


def _quantize_fp8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = rows.abs().amax(dim=(0, 1), keepdim=True).float().clamp_min(_MIN_MAGNITUDE) / MAX_VALUES["fp8"]
    return (rows / scale).to(_FP8), scale.squeeze()


class _ScaledLinear(torch.nn.Module):
    codes: torch.Tensor
    scales: torch.Tensor

    def __init__(self, layer: torch.nn.Linear, precision: Precision) -> None:
        super().__init__()
        self.is_int8 = precision == "int8"
        codes, scales = (_quantize_int8 if self.is_int8 else _quantize_fp8)(layer.weight.detach())
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales.squeeze())
        self.bias = layer.bias

    def _multiply_int8(self, rows: torch.Tensor) -> torch.Tensor:
        codes, scales = _quantize_int8(rows)
        if rows.is_cuda and len(rows) < _MIN_INT8_ROW_COUNT:
            codes = torch.nn.functional.pad(codes, (0, 0, 0, _PADDED_ROW_COUNT - len(rows)))
        return torch._int_mm(codes, self.codes.t())[: len(rows)] * scales * self.scales

    def _multiply_fp8(self, rows: torch.Tensor) -> torch.Tensor:
        codes, scale = _quantize_fp8(rows)
        return torch._scaled_mm(codes, self.codes.t(), scale, self.scales, out_dtype=rows.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1]).contiguous()
        product = self._multiply_int8(rows) if self.is_int8 else self._multiply_fp8(rows)
        result = product if self.bias is None else product + self.bias
        return result.to(x.dtype).reshape(*x.shape[:-1], -1)


def quantize_linear_layers(graph: torch.nn.Module, precision: Precision, rest: torch.dtype) -> Scheme:
    """Replace the linear layers of `graph` in place, except those with sizes that the GPU kernels do not support."""
    layer_names = []
    for name, layer in get_layers(graph).items():
        multiple = _GPU_SIZE_MULTIPLES[precision] if layer.weight.is_cuda else 1
        if isinstance(layer, torch.nn.Linear) and all(size % multiple == 0 for size in layer.weight.shape):
            graph.add_module(name, _ScaledLinear(layer, precision))
            layer_names.append(name)
    if precision == "int8":
        return Scheme(precision, layer_names, "channel", "row", static=False, rest=format_dtype(rest))
    return Scheme(precision, layer_names, "tensor", "tensor", static=False, rest=format_dtype(rest))

"""The quantization primitives and the Adam step of torchao, against their textbook formulas."""

import torch
from real_kernels import Input, Kernel, make_inputs
from torch import Tensor
from torchao.optim import adam
from torchao.quantization import quant_primitives as primitives

MATRIX, BLOCK, FLOAT32 = (48, 128), (1, 128), (torch.float32,)
SCALE, ZERO_POINT = Input((48, 1), (0.005, 0.05)), Input((48, 1), (-8, 8), torch.int32)
LEARNING_RATE, BETAS, WEIGHT_DECAY, EPSILON, STEP = 1e-2, (0.9, 0.999), 0.1, 1e-8, 10.0


def quantize_rows(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    return ((x * (1 / scale)).round() + zero_point).clamp(-128, 127).to(torch.int8)


def dequantize_rows(codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    return (codes.int() - zero_point).to(scale.dtype) * scale


def choose_parameters(x: Tensor) -> tuple[Tensor, Tensor]:
    low, high = x.amin(1).clamp(max=0), x.amax(1).clamp(min=0)
    scale = ((high - low) / 255).clamp(min=1e-6)
    return scale, (-128 - (low / scale).round()).clamp(-128, 127).int()


def run_adam_step(parameter: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    step = torch.tensor(STEP, device=parameter.device)
    settings = LEARNING_RATE, *BETAS, WEIGHT_DECAY, EPSILON, True, False
    adam.single_param_adam(parameter, gradient, step, mean, variance, None, *settings)
    return parameter


def compute_adam_step(parameter: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    first = BETAS[0] * mean.float() + (1 - BETAS[0]) * gradient.float()
    second = BETAS[1] * variance.float() + (1 - BETAS[1]) * gradient.float() ** 2
    mean.copy_(first)
    variance.copy_(second)
    update = first / (1 - BETAS[0] ** STEP) / ((second / (1 - BETAS[1] ** STEP)).sqrt() + EPSILON)
    return parameter.copy_(parameter.float() * (1 - LEARNING_RATE * WEIGHT_DECAY) - LEARNING_RATE * update)


# fmt: off
KERNELS = [
    Kernel("torchao/quantize_affine",
           lambda x, *parameters: primitives.quantize_affine(x, BLOCK, *parameters, torch.int8), quantize_rows,
           [Input(MATRIX), SCALE, ZERO_POINT], [primitives._quantize_affine_no_dtype_cast]),
    Kernel("torchao/dequantize_affine",
           lambda codes, scale, zero_point: primitives.dequantize_affine(
               codes, BLOCK, scale, zero_point, torch.int8, output_dtype=scale.dtype),
           dequantize_rows, [Input(MATRIX, (-128, 128), torch.int8), SCALE, ZERO_POINT],
           [primitives._dequantize_affine_no_dtype_check]),
    Kernel("torchao/choose_qparams_affine",
           lambda x: primitives.choose_qparams_affine_with_min_max(
               *x.aminmax(dim=1), primitives.MappingType.ASYMMETRIC, BLOCK, torch.int8, eps=1e-6,
               zero_point_dtype=torch.int32),
           choose_parameters, [Input(MATRIX)], [primitives.choose_qparams_affine_with_min_max], FLOAT32),
    Kernel("torchao/quantize_tinygemm",
           lambda x, *parameters: primitives._quantize_affine_tinygemm(x, BLOCK, *parameters, torch.int32, 0, 15),
           lambda x, scale, zero: ((x - (zero - 8 * scale)) / scale).round().clamp(0, 15).int(),
           [Input(MATRIX), Input((48, 1), (0.1, 0.5)), Input((48, 1))],
           [primitives._quantize_affine_tinygemm_no_dtype_cast], FLOAT32),
    Kernel("torchao/quantize_float8", primitives._quantize_affine_float8,
           lambda x, scale: (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn),
           [Input(MATRIX), SCALE], [primitives._quantize_affine_float8]),
    Kernel("torchao/choose_qparams_gguf", lambda x: primitives._choose_qparams_gguf(x, (1, 32), torch.uint4), None,
           [Input((48, 256))], [primitives._choose_qparams_gguf], FLOAT32),
    Kernel("torchao/adamw", run_adam_step, compute_adam_step, [*make_inputs(*[MATRIX] * 3), Input(MATRIX, (0, 1))],
           [adam.single_param_adam]),
]
# fmt: on

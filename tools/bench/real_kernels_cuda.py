"""The CUDA kernels of this project's examples. They need a GPU."""

import math
from pathlib import Path

import torch
from cuda_source import CudaSource
from real_kernels import Function, Kernel, make_inputs
from torch import Tensor

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
M, K, N, ALPHA = 70, 40, 50, 0.75
MATMUL_ARGUMENTS = "struct MatmulArguments { std::int64_t m, n, k; const float *a, *b; float* c; };\n"
MATMUL_PARAMETERS = "(int m, int n, int k, const float* a, const float* b, float* c)"

AXPY = CudaSource.read_function(
    EXAMPLES / "axpy.cu",
    "compute_axpy",
    "",
    "(int n, double a, const float* x, float* y) { compute_axpy(n, a, x, y); }",
)
NAIVE = CudaSource.read_function(
    EXAMPLES / "matmul/naive.cu",
    "multiply_naive",
    MATMUL_ARGUMENTS + "constexpr int threads = 256;",
    MATMUL_PARAMETERS + " { multiply_naive({m, n, k, a, b, c}); }",
)
TILED = CudaSource.read_function(
    EXAMPLES / "matmul/tiled.cu",
    "multiply_tiled",
    MATMUL_ARGUMENTS + "constexpr int side = 16;\ntemplate <int tile>",
    MATMUL_PARAMETERS + " { multiply_tiled<32>({m, n, k, a, b, c}); }",
)


def launch_axpy(x: Tensor, y: Tensor) -> Tensor:
    AXPY.launch(math.ceil(x.numel() / 256), (256, 1, 1), x.numel(), ALPHA, x, y)
    return y


def make_matmul_launcher(source: CudaSource, block_count: int, block: tuple[int, int, int]) -> Function:
    def launch_matmul(a: Tensor, b: Tensor) -> Tensor:
        c = a.new_empty(M, N)
        source.launch(block_count, block, M, N, K, a, b, c)
        return c

    return launch_matmul


def make_kernel(source: CudaSource, launcher: Function, reference: Function, *shapes: tuple[int, ...]) -> Kernel:
    inputs = make_inputs(*shapes)
    return Kernel(f"cuda/{source.name}", launcher, reference, inputs, [source], (torch.float32,), uses_pointers=True)


launch_naive = make_matmul_launcher(NAIVE, math.ceil(M * N / 256), (256, 1, 1))
launch_tiled = make_matmul_launcher(TILED, math.ceil(M / 32) * math.ceil(N / 32), (16, 16, 1))
KERNELS = [
    make_kernel(AXPY, launch_axpy, lambda x, y: y.add_(x, alpha=ALPHA), (48, 100), (48, 100)),
    make_kernel(NAIVE, launch_naive, torch.mm, (M, K), (K, N)),
    make_kernel(TILED, launch_tiled, torch.mm, (M, K), (K, N)),
]

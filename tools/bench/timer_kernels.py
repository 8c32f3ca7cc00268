"""The kernels that the timer benchmarks measure from Python."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import torch
from bench_support import BUILD
from torch.nn import functional

_library = ctypes.CDLL(str(BUILD / "lib" / "libtimer_launchers.so"))


def _call_launcher(name: str, *inputs: torch.Tensor, size: int | None = None) -> torch.Tensor:
    out = torch.empty_like(inputs[0])
    addresses = (torch.cuda.current_stream().cuda_stream, *(tensor.data_ptr() for tensor in (*inputs, out)))
    getattr(_library, name)(*map(ctypes.c_void_p, addresses), ctypes.c_int64(out.numel() if size is None else size))
    return out


def launch_add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _call_launcher("launch_add", a, b)


def launch_copy(x: torch.Tensor) -> torch.Tensor:
    return _call_launcher("launch_copy", x)


def launch_conflicts(x: torch.Tensor) -> torch.Tensor:
    return _call_launcher("launch_conflicts", x)


def make_spin_kernel(microseconds: int) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda x: _call_launcher("launch_spin", x, size=1000 * microseconds)


class Workload(NamedTuple):
    function: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype = torch.float32

    def make_inputs(self) -> list[torch.Tensor]:
        return [torch.randn(shape, dtype=self.dtype, device="cuda") for shape in self.shapes]


TUNING = {
    "add 1K": Workload(torch.add, [(2**10,)] * 2),
    "add 1M": Workload(torch.add, [(2**20,)] * 2),
    "add 4M": Workload(torch.add, [(2**22,)] * 2),
    "spin 50": Workload(make_spin_kernel(50), [(1,)]),
    "add 64M": Workload(torch.add, [(2**26,)] * 2),
    "mm 8192": Workload(torch.mm, [(8192, 8192)] * 2, torch.bfloat16),
}

# These must not be used to tune the timer.
HELD_OUT = {
    "gelu 64K": Workload(functional.gelu, [(2**16,)], torch.float16),
    "mm 1024": Workload(torch.mm, [(1024, 1024)] * 2, torch.bfloat16),
    "sum 8M": Workload(torch.sum, [(2**23,)]),
    "softmax 4096²": Workload(lambda x: x.softmax(-1), [(4096, 4096)], torch.bfloat16),
    "layer_norm 16K×4K": Workload(lambda x: functional.layer_norm(x, (4096,)), [(16384, 4096)]),
    "sort 8M": Workload(lambda x: x.sort().values, [(2**23,)]),
    "mm 5120 float32": Workload(torch.mm, [(5120, 5120)] * 2),
}

# Keyed by each kernel's known bottleneck.
PROFILED = {
    "dram": Workload(launch_copy, [(2**27,)]),
    "tensor_core": Workload(torch.mm, [(8192, 8192)] * 2, torch.bfloat16),
    "bank_conflicts": Workload(launch_conflicts, [(2**24,)]),
}

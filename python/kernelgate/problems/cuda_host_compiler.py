"""Gives nvcc a host compiler that it accepts, when a problem file compiles CUDA through torch or tvm-ffi."""

from __future__ import annotations

import functools
import os

from .. import _core


@functools.cache
def select_cuda_host_compiler() -> list[str]:
    """Returns nvcc's flags for it, and exports it for the nvcc commands that candidates run themselves."""
    from torch.utils.cpp_extension import CUDA_HOME

    if CUDA_HOME is None:
        return []
    compiler = _core.find_cuda_host_compiler(os.path.join(CUDA_HOME, "bin", "nvcc"))
    os.environ["NVCC_CCBIN"] = compiler
    return ["-ccbin", compiler]

"""Performs Triton's first-use initialization before a candidate is submitted.

The fork server keeps the files that it builds in memory. Each worker writes its own copy, so no cache is shared.
"""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .._torch_support.compat import has_generated_launchers

triton = importlib.import_module("triton")
tl = importlib.import_module("triton.language")

# If Triton compiles a C launcher for each kernel signature, parsing these headers takes most of that time.
_HEADER = "launcher.h"
_INCLUDES = '#include "cuda.h"\n#include <dlfcn.h>\n#define PY_SSIZE_T_CLEAN\n#include <Python.h>\n'
_OPTIMIZATION_FLAG = "-O1"

_cached_files: dict[Path, bytes] = {}


def _import_driver() -> Any:
    return importlib.import_module("triton.backends.nvidia.driver")


def _precompile_headers(directory: Path) -> None:
    (directory / _HEADER).write_text(_INCLUDES)
    includes = [f"-I{path}" for path in (*_import_driver().include_dirs, sysconfig.get_path("include"))]
    compiler = os.environ.get("CC") or shutil.which("gcc") or "clang"
    subprocess.run([compiler, _OPTIMIZATION_FLAG, "-fPIC", *includes, str(directory / _HEADER)], check=True)


def prepare_host() -> None:
    """Build Triton's helper modules without initializing CUDA. If Triton's internals differ, only print a warning."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["TRITON_CACHE_DIR"] = str(directory / "triton")
        try:
            importlib.import_module("triton.compiler.code_generator")
            importlib.import_module("triton.runtime.cache").triton_key()
            _import_driver().CudaUtils()
            if has_generated_launchers(_import_driver()):
                _precompile_headers(directory)
        except Exception as error:
            print(f"kernelgate: Triton's first call will be slow: {error!r}", file=sys.stderr)
        else:
            _cached_files.update(
                {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}
            )


def _use_precompiled_headers(header: Path) -> None:
    build = _import_driver().compile_module_from_src

    def compile_with_header(**arguments: Any) -> Any:
        if arguments["name"] == "__triton_launcher":
            arguments["ccflags"] = [*(arguments.get("ccflags") or ()), _OPTIMIZATION_FLAG, "-include", str(header)]
        return build(**arguments)

    _import_driver().compile_module_from_src = compile_with_header


def _add_kernel(left, right, out, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def,name-defined]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(left + offsets) + tl.load(right + offsets))


def prepare_worker(cache_directory: Path) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Fill this worker's `cache_directory`. Return a Triton addition for sizes that are multiples of 1024."""
    for file, content in _cached_files.items():
        (cache_directory / file).parent.mkdir(parents=True, exist_ok=True)
        (cache_directory / file).write_bytes(content)
    if Path(_HEADER) in _cached_files:
        _use_precompiled_headers(cache_directory / _HEADER)
    kernel = triton.jit(_add_kernel)

    def add_tensors(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(left)
        kernel[(left.numel() // 1024,)](left.contiguous(), right.contiguous(), out, BLOCK=1024)
        return out

    return add_tensors

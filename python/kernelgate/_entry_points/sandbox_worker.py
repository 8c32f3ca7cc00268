"""The Python side of the service's workers: the fork server imports the modules, and each sandbox warms up."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from .. import _core, problems, runtimes  # noqa: F401
from .._api.evaluation import compare
from .._api.results import get_python_environment
from .worker import call_function, describe_environment, load_suites

_triton_warmup = (
    importlib.import_module("kernelgate._entry_points.triton_warmup") if importlib.util.find_spec("triton") else None
)
_python_config: dict[str, Any] = {}


def receive_evaluation(evaluation: dict[str, Any]) -> None:
    """Write the files of `evaluation` to the working directory, and store its config for `load_suites`."""
    for name, text in evaluation["files"].items():
        Path(name).write_bytes(text.encode())
    _python_config.update(evaluation["python"] or {})


def _warm_up(device: str) -> None:
    """Run a small evaluation, which initializes CUDA and CUPTI and loads the kernels of the gate and the timer."""
    scratch = os.getcwd()
    caches = os.path.join(scratch, ".cache")
    os.environ.update(HOME=scratch, TMPDIR=scratch, XDG_CACHE_HOME=caches, TRITON_CACHE_DIR=f"{caches}/triton")
    tempfile.tempdir = None
    add = _triton_warmup.prepare_worker(Path(caches)) if _triton_warmup and device == "cuda" else torch.add
    for dtype in (torch.float32, torch.float16, torch.bfloat16) if device == "cuda" else (torch.float32,):
        inputs = [torch.randn(4096, dtype=dtype, device=device) for _ in range(2)]
        kernel = add if dtype == torch.float32 else torch.add
        report = compare(torch.add, {"add": kernel}, inputs, device=device, warmup=1, repeats=3)
        if not report:
            raise RuntimeError(f"the warm-up comparison of an addition with torch.add failed in a worker:\n{report}")


def _find_required_paths() -> list[str]:
    """Return the directories of Python, its packages, and the libraries that it has loaded or may load."""
    paths = {sys.prefix, sys.base_prefix, *sys.path, str(Path(__file__).resolve().parents[1])}
    paths.update(os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    paths.update(os.environ.get(name, "") for name in ("CUDA_HOME", "TRITON_LIBCUDA_PATH", "TRITON_PTXAS_PATH"))
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    paths.update(os.path.dirname(file) for file in mapped if ".so" in os.path.basename(file))
    return sorted(filter(os.path.isabs, paths))


def main() -> None:
    config = json.loads(sys.argv[-1])
    if config["device"] != "cpu" and os.path.exists("/dev/nvidiactl"):
        # The first CUDA program after a boot creates /dev/nvidia-uvm, which a confined process cannot do.
        if not os.path.exists("/dev/nvidia-uvm") and shutil.which("nvidia-modprobe"):
            subprocess.run(["nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0"], check=False)
        if _triton_warmup:
            _triton_warmup.prepare_host()
    settings, config["python"] = config["python"], _python_config
    settings["readable"] += _find_required_paths()
    # Both scan the installed packages and cache the result, which the sandboxes inherit.
    get_python_environment()
    runtimes.names()
    # Otherwise each child's first full collection would touch, and so copy, the pages of all of torch's objects.
    gc.freeze()
    code = _core.serve_sandbox(
        json.dumps(config),
        json.dumps(settings),
        lambda _, device: load_suites(json.dumps(config), device),
        describe_environment,
        _warm_up,
        call_function,
    )
    os._exit(code)

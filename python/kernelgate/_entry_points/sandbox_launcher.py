"""Starts the host of the service's sandboxed workers. Imports little, because the interpreter starts twice."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_SETTINGS = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "CC", "CXX"),
    *("OMP_NUM_THREADS", "PYTHONUSERBASE", "TRITON_INTERPRET", "TRITON_LIBCUDA_PATH", "TRITON_PTXAS_PATH"),
    "SLURMD_NODENAME",
)
_HOST = (
    "import sys; sys.path[:] = filter(None, sys.path); from kernelgate._entry_points.sandbox_worker import main; main()"
)


def restart_with_clean_environment() -> NoReturn:
    """Replace this process with the sandbox host, keeping only the listed environment variables.

    Submitted code can read all memory inherited by `fork`, so only an `exec` removes the service's variables. It
    happens here instead of in the service, because a launcher such as srun adds variables that the host needs.
    """
    environment = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    for name in _SEARCH_PATHS:
        if directories := [
            directory for directory in os.environ.get(name, "").split(os.pathsep) if os.path.isabs(directory)
        ]:
            environment[name] = os.pathsep.join(directories)
    environment |= {"LANG": "C.UTF-8", "USER": "kernelgate", "PYTHONUNBUFFERED": "1"}
    os.chdir("/")
    os.execve(sys.executable, [sys.executable, "-c", _HOST, sys.argv[-1]], environment)


if __name__ == "__main__":
    restart_with_clean_environment()

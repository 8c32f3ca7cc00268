"""The build backend: scikit-build-core, compiling against the torch of the environment that pip installs into.

The wheel links torch's C++ libraries, whose ABI changes with every release. Build isolation hides the installed torch,
and a fixed build requirement would fetch another one.
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

_PRINT_TORCH_DIRECTORY = """
import importlib.util, json
spec = importlib.util.find_spec("torch")
print(json.dumps(spec and spec.origin and spec.submodule_search_locations[0]))
"""


@functools.cache
def _find_installed_torch() -> str | None:
    """The directory of the target environment's torch, or None if it has none."""
    python, environment = sys.executable, dict(os.environ)
    if "pip-build-env-" in environment.get("PYTHONPATH", ""):
        # pip runs the target's own interpreter, and hides its packages through these variables.
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    elif "UV" in environment and (prefix := environment.get("VIRTUAL_ENV") or environment.get("CONDA_PREFIX")):
        # uv builds in a temporary virtual environment, and installs into the active one.
        python = os.path.join(prefix, "bin", "python")
    directory: str | None = json.loads(subprocess.check_output([python, "-c", _PRINT_TORCH_DIRECTORY], env=environment))
    return directory


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *([] if _find_installed_torch() else ["torch"])]


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    if torch_directory := _find_installed_torch():
        config_settings = {"cmake.define.Torch_ROOT": torch_directory, **(config_settings or {})}
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)

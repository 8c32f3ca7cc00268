"""Checks that the native libraries can load, without importing torch, which takes seconds."""

import json
import os
import re
import shlex
import sys
from importlib.util import find_spec
from typing import Any

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


def _format_rebuild_advice() -> str:
    build_directory = os.path.dirname(os.path.dirname(PACKAGE_DIRECTORY))
    if os.path.exists(os.path.join(build_directory, "CMakeCache.txt")):
        return f"run `{shlex.join(['cmake', '--build', build_directory])}`"

    from importlib.metadata import distributions

    # pip records the checkout or git URL that it installed from (PEP 610).
    installed = distributions(name="kernelgate", path=[os.path.dirname(PACKAGE_DIRECTORY)])
    origin = json.loads(next((entry.read_text("direct_url.json") for entry in installed), None) or "{}")
    install = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    if "vcs_info" in origin:
        return f"run `{shlex.join([*install, 'git+{url}@{vcs_info[commit_id]}'.format(**origin)])}`"
    if "dir_info" in origin:
        return f"run `{shlex.join([*install, origin['url']])}`"
    return f"run `{shlex.join([*install, '.'])}` in kernelgate's checkout"


def require_torch() -> str:
    """Returns torch's directory. Raises ImportError if it is not the release that kernelgate was compiled for."""
    with open(os.path.join(PACKAGE_DIRECTORY, "built_for.json"), encoding="utf-8") as file:
        built_for = json.load(file)
    required = f"torch {built_for['torch']}" + (f" with CUDA {built_for['cuda']}" if built_for["cuda"] else "")

    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError(f"kernelgate needs {required}: run `pip install torch=={built_for['torch']}`")
    directory = os.path.dirname(spec.origin)

    installed: dict[str, Any] = {}
    with open(os.path.join(directory, "version.py"), encoding="utf-8") as file:
        exec(file.read(), installed)
    # A suffix names a build of the same release, as in 2.11.0+cu130 or 2.11.0a0+git1234.
    suffix = installed["__version__"].removeprefix(built_for["torch"])
    is_same_release = suffix != installed["__version__"] and not suffix[:1].isdigit()
    if not is_same_release or built_for["cuda"] not in ("", (installed["cuda"] or "").partition(".")[0]):
        raise ImportError(
            f"this kernelgate was built for {required}, but {directory} is torch {installed['__version__']}: "
            + _format_rebuild_advice()
        )
    return directory


def require_current_libstdcxx(loader_message: str) -> None:
    """Raises ImportError with the remedy if the dynamic loader's message reports a missing libstdc++ version."""
    match = re.search(r"(\S*libstdc\+\+\S*): version `((?:GLIBCXX|CXXABI)_[\d.]+)' not found", loader_message)
    if match is None:
        return
    library, version = match.groups()
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(library)))
    if os.path.isdir(os.path.join(prefix, "conda-meta")):
        advice = f"run `{shlex.join(['conda', 'install', '-p', prefix, '-c', 'conda-forge', 'libstdcxx-ng'])}`"
    else:
        advice = (
            'run `export LD_LIBRARY_PATH="$(dirname "$(c++ -print-file-name=libstdc++.so.6)")"` '
            "with the compiler that built kernelgate"
        )
    raise ImportError(f"{library} is too old for this kernelgate, which needs {version}: {advice}") from None

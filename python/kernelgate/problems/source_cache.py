"""Writes sources that are embedded in JSON to cached files, which compilers and Triton require."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import types
from collections.abc import Mapping
from pathlib import Path

from .._base.file_import import import_file
from .cuda_host_compiler import select_cuda_host_compiler

_added_directories: list[str] = []


def store_sources(files: Mapping[str, str], *settings: object) -> Path:
    """Return a cache directory that contains `files`. Its name is a hash of `files` and `settings`."""
    default_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelgate"
    cache = Path(os.environ.get("KERNELGATE_CACHE") or default_cache).absolute() / "problems"
    directory = cache / hashlib.sha256(json.dumps([files, settings]).encode()).hexdigest()[:24]
    if not directory.exists():
        cache.mkdir(parents=True, exist_ok=True)
        temporary = Path(tempfile.mkdtemp(dir=cache))
        try:
            for name, text in files.items():
                (temporary / name).parent.mkdir(parents=True, exist_ok=True)
                (temporary / name).write_text(text, encoding="utf-8")
            temporary.rename(directory)
        except OSError:
            shutil.rmtree(temporary)
            if not directory.exists():  # If it exists, another worker created it concurrently.
                raise
    return directory


def prioritize_import_directory(directory: Path) -> None:
    """Resolve imports in `directory` before earlier candidates' directories, which may have the same file names."""
    others = [added for added in _added_directories if added != str(directory)]
    module_names = {path.stem for path in directory.iterdir()}
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top in module_names:
            paths = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
            if any(path.startswith(os.path.join(other, top)) for other in others for path in paths):
                del sys.modules[name]
    if str(directory) not in sys.path:
        _added_directories.append(str(directory))
    managed = [entry for entry in (str(directory), *others) if entry in _added_directories]
    sys.path[:] = [entry for entry in sys.path if entry not in managed] + managed


def import_candidate_file(path: Path) -> types.ModuleType:
    prioritize_import_directory(path.parent)
    # The search runs nvcc, so it is made only for a file that calls `load_inline` or `load` with CUDA sources.
    if re.search(rb"""cuda_sources|\.cu["']""", path.read_bytes()):
        select_cuda_host_compiler()
    return import_file(path)

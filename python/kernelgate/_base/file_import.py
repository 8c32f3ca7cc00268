"""Imports a user's file by its path."""

from __future__ import annotations

import itertools
import os
import re
import sys
import types
from pathlib import Path

from .errors import UsageError

_module_counter = itertools.count()


def import_file(path: str | os.PathLike[str]) -> types.ModuleType:
    """Execute `path` as a new module that can import files in its directory. Its exceptions propagate."""
    file = Path(path).absolute()
    try:
        source = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot read the file: {error.strerror}") from None
    # The name is unique, because two candidates may both be `kernel.py`, and one may be `triton.py`.
    module = types.ModuleType(re.sub(r"\W", "_", f"kernelgate_file{next(_module_counter)}_{file.stem}"))
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # A loader's bytecode cache would miss an edit that keeps the file's size within the same second.
    exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    return module

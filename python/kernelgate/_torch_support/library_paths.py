"""Distinguishes the source files of installed libraries from the user's own."""

from __future__ import annotations

import os
import sysconfig

import torch

TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_PREFIXES = (
    *(sysconfig.get_path(key) + os.sep for key in ("stdlib", "purelib", "platlib")),
    TORCH_DIRECTORY,
    PACKAGE_DIRECTORY,
    "<frozen",
)


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_PREFIXES)

"""The dtype that a case reports."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._base.errors import UsageError


def infer_case_dtype(leaves: Sequence[Any]) -> str:
    """Return the dtype name of the first floating-point leaf, or of the first leaf if there is none."""
    for leaf in sorted(leaves, key=lambda leaf: not leaf.dtype.is_floating_point):
        with contextlib.suppress(UsageError):
            return _core.normalize_dtype_name(str(leaf.dtype))
    return "float32"

"""Makes Triton's interpreter round to bfloat16 as a GPU does. It truncates, which the gate would reject as a bias."""

from __future__ import annotations

import sys
from typing import Any

import torch

_original_casts: dict[Any, Any] = {}  # By the interpreter's builder class.


def patch_interpreter_rounding() -> None:
    """Does nothing unless the interpreter has been imported."""
    interpreter: Any = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None or _original_casts:
        return
    builder, language = interpreter.InterpreterBuilder, sys.modules["triton.language"]
    cast = _original_casts[builder] = builder.cast_impl

    def cast_with_rounding(self: Any, source: Any, target: Any) -> Any:
        if (source.dtype.scalar, target.scalar) == (language.float32, language.bfloat16):
            rounded = torch.from_numpy(source.data.copy()).bfloat16().float().numpy()
            source = interpreter.TensorHandle(rounded, source.dtype)
        return cast(self, source, target)

    builder.cast_impl = cast_with_rounding


def restore_interpreter_rounding() -> None:
    while _original_casts:
        builder, cast = _original_casts.popitem()
        builder.cast_impl = cast

"""Formats Python values and identifiers as source text, escaped so that user-supplied strings cannot become code."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch


class UntraceableError(Exception):
    """Replaying the model's torch calls would not reproduce it. The message completes the phrase "the model ..."."""


def is_identifier(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def format_attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if is_identifier(name) else f"getattr({owner}, {name!a})"


def format_float(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'


def _reject_value(value: object) -> str:
    raise UntraceableError(f"uses a {type(value).__name__}, which cannot be written as source")


def format_literal(value: Any, format_other: Callable[[Any], str] = _reject_value) -> str:
    """Return an expression for `value`. `format_other` formats anything but plain values and containers."""
    value_type = type(value)
    if value is None or value is Ellipsis or value_type in (bool, int, str):
        return "..." if value is Ellipsis else ascii(value)
    if isinstance(value, float):
        return format_float(value)
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return str(value)
    if value_type is complex:
        return f"complex({format_float(value.real)}, {format_float(value.imag)})"
    if value_type is torch.device:
        return f"torch.device({str(value)!a})"
    if value_type is slice:
        return f"slice{format_literal((value.start, value.stop, value.step), format_other)}"
    if value_type.__module__ == "numpy" and getattr(value, "shape", None) == ():
        return format_literal(value.item())
    if value_type is dict:
        return (
            "{"
            + ", ".join(f"{format_literal(key)}: {format_literal(item, format_other)}" for key, item in value.items())
            + "}"
        )
    if value_type in (list, tuple, torch.Size):
        items = ", ".join(format_literal(item, format_other) for item in value)
        return f"[{items}]" if value_type is list else f"({items}{',' * (len(value) == 1)})"
    return format_other(value)


def format_subscript(index: Any, format_other: Callable[[Any], str]) -> str:
    """Return the text between the brackets of `x[index]`."""

    def format_item(item: Any) -> str:
        if type(item) is not slice:
            return format_literal(item, format_other)
        bounds = [
            "" if bound is None else format_literal(bound, format_other) for bound in (item.start, item.stop, item.step)
        ]
        return ":".join(bounds if bounds[2] else bounds[:2])

    return ", ".join(map(format_item, index)) if type(index) is tuple and len(index) > 1 else format_item(index)


def format_arguments(args: Iterable[Any], kwargs: dict[str, Any], format_other: Callable[[Any], str]) -> str:
    keyword_arguments = [
        f"{k}={format_literal(v, format_other)}" if is_identifier(k) else f"**{format_literal({k: v}, format_other)}"
        for k, v in kwargs.items()
    ]
    return ", ".join([*(format_literal(value, format_other) for value in args), *keyword_arguments])


class NameAllocator:
    """Allocates unique Python identifiers."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._used_names = set(reserved)
        self._counts: dict[str, int] = {}

    def allocate_name(self, text: str) -> str:
        """Return an unused identifier that is derived from `text`."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[-60:]
        name = stem = stem if is_identifier(stem) else f"v_{stem}"
        while name in self._used_names:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._used_names.add(name)
        return name

"""Text formatting and file output for messages and reports."""

from __future__ import annotations

import os
from pathlib import Path


def format_dtype(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def escape_unprintable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def write_file_atomically(path: Path, text: str) -> None:
    """Write `text` under a temporary name and rename it to `path`, so that no reader sees a partial file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)

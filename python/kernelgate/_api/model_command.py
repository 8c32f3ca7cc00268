"""Options shared by `kernelgate convert` and `kernelgate matrix`. Defers importing torch, to keep `--help` fast."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .model_file import ModelFile


def make_model_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"kernelgate {command}", description=description)
    parser.add_argument("file", metavar="FILE", help="a .py file that defines `model` and `inputs`")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--seed", type=int, help="of the inputs")
    parser.add_argument("--warmup", type=int, metavar="N")
    parser.add_argument("--repeats", type=int, metavar="N")
    parser.add_argument("--method", choices=["auto", "cupti", "event"])
    parser.add_argument("--cache", choices=["cold", "warm"])
    return parser


def load_model_and_device(given: argparse.Namespace) -> tuple[ModelFile, str]:
    """`--device auto` selects the GPU if there is one, regardless of the device of the file's model."""
    from .._torch_support.devices import has_gpu
    from .model_file import load_model_file

    with contextlib.redirect_stdout(sys.stderr):  # Standard output is reserved for results.
        file = load_model_file(given.file)
    return file, ("cuda" if has_gpu() else "cpu") if given.device == "auto" else given.device

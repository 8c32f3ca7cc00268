"""Compiles one `__global__` function of a source file with NVRTC, so that mutants need no build of the project."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import torch

compile_kernel = functools.cache(lambda program: torch.cuda._compile_kernel(program, "run_kernel"))


@dataclasses.dataclass
class CudaSource:
    name: str
    first_line: int
    source: str  # The function's definition. A mutant replaces it.
    prologue: str
    entry_point: str  # Defines `run_kernel`, which converts the arguments of `launch` and calls the function.

    @classmethod
    def read_function(cls, path: Path, name: str, prologue: str, entry_point: str) -> "CudaSource":
        text = path.read_text()
        match = re.search(rf"^__global__ [^\n]*\b({name}\(.*?^}})", text, re.MULTILINE | re.DOTALL)
        return cls(name, text.count("\n", 0, match.start()) + 1, f"__device__ void {match[1]}", prologue, entry_point)

    def format_program(self) -> str:
        types = "namespace std { using int64_t = long long; }"
        return f'{types}\n{self.prologue}\n{self.source}\nextern "C" __global__ void run_kernel{self.entry_point}\n'

    def launch(self, block_count: int, block: tuple[int, int, int], *arguments: Any) -> None:
        compile_kernel(self.format_program())((block_count, 1, 1), block, list(arguments))

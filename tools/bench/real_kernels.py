"""Describes the real kernels that mutation.py mutates and false_alarms.py checks. Independent of kernelgate."""

import copy
import dataclasses
import functools
import hashlib
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# Triton's interpreter has no bfloat16 arithmetic.
TRITON_DTYPES = FLOAT_DTYPES[:2] if IS_INTERPRETED else FLOAT_DTYPES
Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Input:
    """The arguments of `kg.random`. A `dtype` of None means the kernel's. Only the oracle reads `is_logits`."""

    shape: tuple[int, ...]
    range: tuple[float, float] | None = None
    dtype: torch.dtype | None = None
    requires_grad: bool = True
    is_logits: bool = False


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str  # "package/op", followed by "/backward" if `is_backward`.
    candidate: Function
    reference: Function | None  # None means the unmutated candidate, which false_alarms.py does not check.
    inputs: Sequence[Input]
    targets: Sequence[Any] = ()  # The Python functions, Triton kernels or CUDA sources to mutate.
    dtypes: Sequence[torch.dtype] = FLOAT_DTYPES
    is_backward: bool = False
    uses_pointers: bool = False  # A mutant can corrupt the memory of its process.
    # Keywords of `kg.check` that state documented behavior. They are used only if the gate rejects without them.
    declarations: dict[str, Any] = dataclasses.field(default_factory=dict)

    def specialize(self, dtype: torch.dtype, device: str) -> "Kernel":
        """Return this kernel with `dtype` in its name, its inputs and its module's parameters."""
        candidate = self.candidate
        if isinstance(candidate, torch.nn.Module):
            candidate = copy.deepcopy(candidate).to(device, dtype)
        return dataclasses.replace(
            self,
            name=f"{self.name}/{str(dtype).removeprefix('torch.')}",
            candidate=candidate,
            reference=self.reference or candidate,
            inputs=[dataclasses.replace(spec, dtype=spec.dtype or dtype) for spec in self.inputs],
            dtypes=(dtype,),
        )


def make_inputs(*shapes: tuple[int, ...]) -> list[Input]:
    return [Input(shape) for shape in shapes]


def hash_values(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8], "big")


@functools.cache
def load_kernels(device: str) -> tuple[Kernel, ...]:
    """Configure this process for `device`, and import the kernels of every package that is installed."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    # This directory goes last, because its kernels.py would shadow the `kernels` package that transformers imports.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parent)
    groups = ["torch", "transformers", "torchao", "fla", "liger", "triton", *(["cuda"] if device == "cuda" else [])]
    if IS_INTERPRETED:
        importlib.import_module("triton_interpreter").configure_interpreter()
    kernels: list[Kernel] = []
    for group in groups:
        try:
            kernels += importlib.import_module(f"real_kernels_{group}").KERNELS
        except ModuleNotFoundError as error:
            print(f"skipped: the {group} kernels, which need {error.name}")
    return tuple(kernels)

"""Reads a workload's input entries: random tensors, scalars, tensor lists, safetensors files and custom inputs."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .._base.definitions import Argument
from .._base.errors import UsageError
from .._base.text import format_dtype
from .definition import PACKED_4_BIT, Definition, TensorDeclaration, read_dtype
from .dialect import Dialect
from .document import Field
from .generators import BOUND_KEYS, Shape, TrialContext, select_generator

_KEYS = {
    "random": ("shape", "dtype", "distribution", "range", "fill", *BOUND_KEYS),
    "scalar": ("value", "dtype"),
    "tensor_list": ("dtype", "shapes"),
    "safetensors": ("path", "tensor_key"),
    "custom": (),
}


@dataclass(frozen=True)
class InputSource:
    """Generates or loads the values of one input."""

    kind: str
    make: Callable[[TrialContext], Any] | None  # None if the definition's factory generates the input.
    dtype: torch.dtype | None = None  # Set if it is a tensor.
    constant: bool = False
    scalable: bool | None = None
    shapes: tuple[Shape, ...] = ()  # The shapes of the random tensors that `make` returns.
    bounds: tuple[float, float] | None = None

    def make_argument(self, name: str, value: Any) -> Argument:
        return Argument(name, value, self.constant, self.scalable, fixed=self.kind == "safetensors", bounds=self.bounds)


def _open_safetensors(path: Path) -> Any:
    import safetensors

    return safetensors.safe_open(path, framework="pt")


class InputReader:
    def __init__(self, definition: Definition, data_roots: list[Path]) -> None:
        self._definition = definition
        self._data_roots = data_roots
        self._describe_cached = functools.cache(self._describe_stored_tensor)

    def read_input(self, declared: TensorDeclaration, field: Field, axes: dict[str, int]) -> InputSource:
        kind = field["type"].read_choice(_KEYS) if field.is_present else "random"
        field.check_keys(("type", "description", *_KEYS[kind]), self._definition.dialect.refuses_unknown_keys)
        dtype = read_dtype(field["dtype"]) if field["dtype"].is_present else declared.dtype
        if kind == "scalar":
            return self._read_scalar(field["value"], "value" in field)
        if kind == "custom":
            if not self._definition.factory:
                field["type"].raise_error("the definition has no custom_inputs_entrypoint to make this input")
            return InputSource(kind, None, dtype if declared.shape is not None else None)
        if kind == "tensor_list":
            return self._read_tensor_list(declared, field, dtype or read_dtype(field["dtype"]))
        shape = self._read_shape(declared, field, axes)
        if kind == "safetensors":
            return self._read_stored_tensor(field, shape, dtype)
        if not field.is_present and shape is None and dtype is None:
            return InputSource("scalar", lambda trial: None)
        if shape is None and self._definition.dialect is Dialect.TRITON_EVAL:
            field.raise_error('a random input needs a shape, here or in the definition; or use "type": "scalar"')
        return self._read_random_input(declared, field, shape, dtype or read_dtype(field["dtype"]))

    def _read_scalar(self, field: Field, present: bool) -> InputSource:
        value = field.value
        if self._definition.dialect is not Dialect.TRITON_EVAL and not isinstance(value, (int, float)):
            field.raise_expectation_error("a number or a boolean, without quotes")
        if not present or isinstance(value, dict):
            field.raise_expectation_error("a number, a boolean, a string, a list or null")
        if isinstance(value, float) and math.isnan(value):
            field.raise_expectation_error("a number")
        return InputSource("scalar", lambda trial: copy.deepcopy(value))

    def _read_shape(self, declared: TensorDeclaration, field: Field, axes: dict[str, int]) -> Shape | None:
        if field["shape"].is_present:
            return tuple(size.read_integer() for size in field["shape"].get_items())
        return evaluate_shape(declared, axes, field)

    def _read_random_input(
        self, declared: TensorDeclaration, field: Field, shape: Shape | None, dtype: torch.dtype
    ) -> InputSource:
        generator = select_generator(self._definition, declared, shape or (), dtype, field)
        if shape is None:
            return InputSource("random", lambda trial: generator.generate_tensor((), dtype, trial).item())
        make = functools.partial(generator.generate_tensor, shape, dtype)
        return InputSource("random", make, dtype, generator.constant, generator.scalable, (shape,), generator.bounds)

    def _read_tensor_list(self, declared: TensorDeclaration, field: Field, dtype: torch.dtype) -> InputSource:
        shapes = [tuple(size.read_integer() for size in shape.get_items()) for shape in field["shapes"].get_items()]
        parts = [(select_generator(self._definition, declared, shape, dtype, field), shape) for shape in shapes]
        return InputSource(
            "tensor_list",
            lambda trial: [generator.generate_tensor(shape, dtype, trial) for generator, shape in parts],
            dtype,
            scalable=all(generator.scalable for generator, _ in parts),
            shapes=tuple(shapes),
        )

    def _find_file(self, field: Field) -> Path:
        written = field.read_string()
        for root in self._data_roots:
            if (root / written).is_file():
                return root / written
        above = " or any parent directory" if len(self._data_roots) > 1 else ""
        field.raise_error(
            f"no file {written} in {self._data_roots[0]}{above}; name the data set's root with --data-root"
        )

    @staticmethod
    def _describe_stored_tensor(path: Path, key: str) -> tuple[Shape, torch.dtype] | list[str]:
        """Return the shape and dtype of tensor `key`, or the file's keys if it has no such tensor."""
        with _open_safetensors(path) as file:
            if key not in (keys := list(file.keys())):
                return keys
            tensor = file.get_tensor(key)  # Memory-mapped, so the values are not read.
            return tuple(tensor.shape), tensor.dtype

    def _read_stored_tensor(self, field: Field, shape: Shape | None, dtype: torch.dtype | None) -> InputSource:
        path, key = self._find_file(field["path"]), field["tensor_key"].read_string()
        try:
            stored = self._describe_cached(path, key)
        except ImportError:
            field.raise_error("reading this input needs the safetensors package: pip install safetensors")
        except Exception as error:  # The library's own error type cannot be named without importing it.
            field["path"].raise_error(f"cannot read {path}: {error}")
        if isinstance(stored, list):
            field["tensor_key"].raise_error(f"{path} has no tensor {key!r}; {_core.format_suggestion(key, stored)}")
        expected = (stored[0] if shape is None or dtype == PACKED_4_BIT else shape, dtype or stored[1])
        if stored != expected:
            found, needed = (f"{format_dtype(kind)} {list(sizes)}" for sizes, kind in (stored, expected))
            field.raise_error(f"{path} holds {found}, but the definition and axes require {needed}")

        def load_tensor(trial: TrialContext) -> Any:
            with _open_safetensors(path) as file:
                return file.get_tensor(key).to(trial.device, copy=True)

        return InputSource("safetensors", load_tensor, stored[1])


def evaluate_shape(declared: TensorDeclaration, axes: dict[str, int], field: Field) -> Shape | None:
    if declared.shape is None:
        return None
    try:
        shape = tuple(
            axes[size] if size in axes else _core.evaluate_integer_expression(size, axes) for size in declared.shape
        )
    except UsageError as error:
        field.raise_error(f"the shape of {declared.name!r}: {error}")
    if any(size < 0 for size in shape):
        field.raise_error(f"{declared.name!r} would have the shape {list(shape)}; sizes must be 0 or more")
    return shape

"""Loads the FILE argument of `kernelgate convert` and `kernelgate matrix`, which defines a model and its inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .._base.definitions import Function
from .._base.errors import UsageError
from .._base.file_import import import_file
from .._torch_support.exceptions import describe_exception
from .inputs import Inputs

# Gives the same random weights in every process that loads the file.
_WEIGHT_SEED = 42
_EXPECTED = """at its top level, outside any `if __name__ == "__main__"`; expected, for example,
  model = torch.nn.Linear(1024, 1024)
  inputs = [kg.random((8, 1024))]"""


@dataclass(frozen=True)
class ModelFile:
    name: str
    model: Function
    cases: dict[str, Inputs]


def _read_definitions(path: Path) -> dict[str, Any]:
    names = dict(vars(import_file(path)))
    if "model" not in names and {"Model", "get_init_inputs", "get_inputs"} <= names.keys():
        return {"model": names["Model"](*names["get_init_inputs"]()), "inputs": names["get_inputs"]}
    return names


def _parse_cases(path: Path, inputs: Any) -> dict[str, Inputs]:
    if not isinstance(inputs, Mapping):
        return {"inputs": inputs}
    if not inputs or not all(isinstance(case, (list, tuple)) or callable(case) for case in inputs.values()):
        raise UsageError(f"{path}: `inputs` is a list of positional arguments, or a dict of such lists by case name")
    return {str(name): case for name, case in inputs.items()}


def load_model_file(file: str | os.PathLike[str]) -> ModelFile:
    """Import `file`. A module is put in eval mode, because both commands measure inference."""
    path = Path(file)
    if path.suffix.lower() != ".py":
        raise UsageError(f"{path}: expected a .py file that defines `model` and `inputs`")
    _core.read_file(str(path))  # Raises UsageError if the file is unreadable or over the size limit.
    try:
        with torch.random.fork_rng([]):
            torch.manual_seed(_WEIGHT_SEED)
            names = _read_definitions(path)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path}: {describe_exception(error)}") from None
    for needed in ("model", "inputs"):
        if needed not in names:
            raise UsageError(f"{path}: it does not define `{needed}` {_EXPECTED}")
    model = names["model"]
    if isinstance(model, type):
        raise UsageError(f"{path}: `model` is a class; make an instance, as in `model = {model.__name__}(...)`")
    if not callable(model):
        raise UsageError(f"{path}: `model` is a {type(model).__name__}; expected a module or a function")
    if isinstance(model, torch.nn.Module):
        model.eval()
    return ModelFile(path.stem, model, _parse_cases(path, names["inputs"]))

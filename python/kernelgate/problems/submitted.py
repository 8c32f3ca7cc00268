"""Reads a problem that was submitted to the service. Its files have fixed names in the working directory."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

from .._base.definitions import Suite
from .._base.errors import UsageError
from .._torch_support.exceptions import describe_exception
from .candidates import get_callable
from .definition import Definition
from .definition_suite import Problem
from .dialect import Dialect
from .document import DocumentError, Field, read_value
from .inputs import InputReader, evaluate_shape
from .source_cache import import_candidate_file
from .workloads import Case, read_workloads

_CANDIDATE, _FACTORY = Path("candidate.py"), Path("custom_inputs.py")
_MAX_NAME_COUNT, _MAX_DIMENSION_COUNT, _MAX_DIMENSION_SIZE = 128, 32, 2**31 - 1


def _read_problem() -> Problem:
    root, lines = read_value(Path("definition.json")), read_workloads(Path("workloads.json"))
    _check_counts(root, lines)
    definition = Definition(root, Dialect.TRITON_EVAL, _FACTORY.read_text("utf-8-sig") if _FACTORY.exists() else "")
    if root["reference"].is_present and not definition.has_reference:
        root["reference"].raise_error("it must define a function named run; send a factory alone as custom_inputs_code")
    return Problem(definition, lines, InputReader(definition, []))


def _check_counts(root: Field, lines: list[Field]) -> None:
    tensor_lists = [entry["shapes"] for line in lines for entry in line["inputs"].get_entries().values()]
    for field in (root["axes"], root["inputs"], *tensor_lists):
        if isinstance(field.value, (dict, list)) and len(field.value) > _MAX_NAME_COUNT:
            field.raise_error(f"over the limit of {_MAX_NAME_COUNT}")


def _describe_input_shapes(definition: Definition, case: Case, line: Field) -> list[dict[str, Any]]:
    described = []
    for index, declared in enumerate(definition.inputs):
        source, field = case.sources[declared.name], line["inputs"][declared.name]
        is_custom_tensor = source.kind == "custom" and source.dtype
        for shape in [evaluate_shape(declared, case.axes, field) or ()] if is_custom_tensor else source.shapes:
            if len(shape) > _MAX_DIMENSION_COUNT or any(size > _MAX_DIMENSION_SIZE for size in shape):
                field.raise_error(f"a shape may have {_MAX_DIMENSION_COUNT} dimensions, each below 2^31")
            described.append({"input_index": index, "dimensions": list(shape), "dtype": str(source.dtype)})
    return described


def inspect_submission(_: None) -> dict[str, Any]:
    """Return the first validation error, or each case's input shapes. Runs none of the problem's code."""
    try:
        problem = _read_problem()
        problem.make_op([])
        cases = zip(problem.cases, problem.lines, strict=True)
        return {"input_shapes": [_describe_input_shapes(problem.definition, case, line) for case, line in cases]}
    except DocumentError as error:
        # The client sent one request body, so name the field by its path in that body instead of by file and line.
        separator = "" if error.keys and isinstance(error.keys[0], int) else "."
        return {"mistake": f"{error.path.stem}{separator}{error.detail}"}
    except UsageError as error:
        return {"mistake": str(error)}


def find_import_error(_: None) -> str:
    """Import the candidate, or the reference if there is none. Return the error, or "" if it defines `run`."""
    try:
        if _CANDIDATE.exists():
            get_callable(import_candidate_file(_CANDIDATE.absolute()), "run", _CANDIDATE)
        else:
            _read_problem().get_function("run")
    except (Exception, SystemExit) as error:
        return describe_exception(error)
    return ""


def load_submission(non_compute: bool) -> Suite:
    """If there are both a reference and a candidate, add a second op that runs the candidate without the gate."""
    suite = _read_problem().make_suite([_CANDIDATE.absolute()] if _CANDIDATE.exists() else [])
    op, candidate = suite.ops[0], suite.kernels[-1]
    op.non_compute = non_compute
    if len(suite.kernels) == 2:
        assert candidate.load
        candidate.load = functools.cache(candidate.load)
        suite.ops.append(dataclasses.replace(op, name=f"{op.name} (unchecked)"))
        suite.kernels.append(dataclasses.replace(candidate, op=suite.ops[1].name))
    return suite

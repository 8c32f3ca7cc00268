"""Public problem files as suites: definitions with workloads, and KernelBench problems."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._base.definitions import Suite
from .._base.errors import UsageError
from .definition_suite import load_definition
from .kernelbench import load_kernelbench_problem
from .submitted import load_submission

__all__ = ["load_problem"]


def load_problem(spec: dict[str, Any], device: str) -> Suite:
    """`spec` holds the options of `kernelgate run`. Raises UsageError for an invalid file. Runs no candidate code."""

    def get_path(key: str) -> Path | None:
        return Path(spec[key]) if spec.get(key) else None

    if "submitted" in spec:
        return load_submission(**spec["submitted"])
    candidates = [Path(candidate) for candidate in spec.get("candidates") or ()]
    if problem := get_path("problem"):
        return load_kernelbench_problem(problem, candidates, spec.get("precision") or "float32", device)
    if definition := get_path("definition"):
        return load_definition(
            definition, get_path("workloads"), candidates, spec.get("dialect") or "auto", get_path("data_root")
        )
    raise UsageError("name a problem with --definition or --problem")

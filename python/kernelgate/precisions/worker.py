"""The functions that the matrix calls in a worker process, where a runtime's crash or hang affects only one cell.

Each takes a `StepRequest` and returns a `StepReply`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import torch

from .. import _core
from .._api.serialization import register_function_modules
from .._base.errors import DeviceError, Unsupported
from .._torch_support.devices import move_module_to_device
from .._torch_support.exceptions import describe_exception
from .._torch_support.reachability import find_reachable
from ..runtimes.plugin import Built
from ..runtimes.stages import BuildError
from .cells import Cell, CellKey, make_failed_cell
from .evaluation import CaseEvaluator

JOB_FILE = "job.pickle"
_VERDICTS_BY_STAGE = {"run": "crashed", "gate": "crashed", "simulate": "harness_error"}


class StepRequest(TypedDict):
    job_directory: str  # Contains `JOB_FILE`, and the exports that the workers share.
    key: CellKey
    model_directory: str  # For `write_cell_model`.


class StepReply(TypedDict):
    cell: dict[str, Any] | None  # The measured cell, or the cell of any step that failed.
    note: str  # The runtime's note on a written model.
    is_device_usable: bool


class _WorkerState:
    """The model, the evaluator of each case and the latest build, which persist between calls."""

    def __init__(self, job_directory: Path) -> None:
        # The calling process wrote this file, in a directory that only its user can access.
        model, self.inputs, self.settings, thread_count = torch.load(job_directory / JOB_FILE, weights_only=False)
        torch.set_num_threads(thread_count)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        if self.settings.device != "cpu":
            torch.cuda.set_device(torch.device(self.settings.device).index or 0)
        self.model = move_module_to_device(model, torch.device(self.settings.device), {})
        reachable = find_reachable(self.model)
        register_function_modules(reachable.functions)
        for module in reachable.modules:
            module.eval()
        for parameter in reachable.get_parameters():
            parameter.requires_grad_(False)
        self.job_directory = job_directory
        self.evaluators: dict[str, CaseEvaluator] = {}
        self.latest_build: tuple[Built, float] | None = None

    def get_evaluator(self, case: str) -> CaseEvaluator:
        if case not in self.evaluators:
            cache_directory = self.job_directory / f"case{list(self.inputs).index(case)}"
            cache_directory.mkdir(exist_ok=True)
            self.evaluators[case] = CaseEvaluator(
                self.model, self.inputs[case], self.settings, cache_directory, _core.report_stage
            )
        return self.evaluators[case]

    def is_device_usable(self) -> bool:
        try:
            if self.settings.device != "cpu":
                _core.require_healthy_device(self.settings.device)
        except DeviceError:
            return False
        return True


_load_state = functools.cache(_WorkerState)


def _make_exception_cell(key: CellKey, error: Exception) -> Cell:
    if isinstance(error, Unsupported):
        return make_failed_cell(key, "unsupported", str(error))
    if isinstance(error, BuildError):
        verdict = _VERDICTS_BY_STAGE.get(error.stage, "compile_error")
        return make_failed_cell(key, verdict, error.reason, error.stage, error.node)
    if isinstance(error, DeviceError):
        return make_failed_cell(key, "crashed", str(error).partition("\n")[0], "gate")
    return make_failed_cell(key, "harness_error", describe_exception(error))


def _run_step(request: StepRequest, stage: str, step: Callable[[_WorkerState, CellKey], Cell | str]) -> StepReply:
    """Call `step`, which returns a cell or a note. An exception becomes a failed cell."""
    key = CellKey(*request["key"])
    try:
        state = _load_state(Path(request["job_directory"]))
    except Exception as error:
        cell = make_failed_cell(key, "harness_error", describe_exception(error), "start")
        return {"cell": cell.to_dict(), "note": "", "is_device_usable": False}
    _core.report_stage(stage)
    try:
        result = step(state, key)
    except Exception as error:
        result = _make_exception_cell(key, error)
    is_device_usable = state.is_device_usable()
    if not is_device_usable and not isinstance(result, Cell):
        result = make_failed_cell(key, "crashed", "the build left a sticky CUDA error", "run")
    if isinstance(result, Cell):
        return {"cell": result.to_dict(), "note": "", "is_device_usable": is_device_usable}
    return {"cell": None, "note": result, "is_device_usable": is_device_usable}


def build_cell(request: StepRequest) -> StepReply:
    """Build the cell, and keep the build for `measure_cell`."""

    def store_build(state: _WorkerState, key: CellKey) -> str:
        state.latest_build = None  # Frees its device memory first.
        state.latest_build = state.get_evaluator(key.case).build_cell(key.runtime, key.precision)
        return ""

    return _run_step(request, "build", store_build)


def measure_cell(request: StepRequest) -> StepReply:
    """Gate and time the build of the preceding `build_cell`."""

    def measure_build(state: _WorkerState, key: CellKey) -> Cell:
        if state.latest_build is None:
            return make_failed_cell(key, "crashed", "its process exited between the build and the gate", "run")
        return state.get_evaluator(key.case).measure_cell(key, *state.latest_build)

    return _run_step(request, "measure", measure_build)


def write_cell_model(request: StepRequest) -> StepReply:
    """Build the cell, and write it to `model_directory` for Triton Inference Server."""

    def write_build(state: _WorkerState, key: CellKey) -> str:
        state.latest_build = None
        return state.get_evaluator(key.case).write_cell_model(key, Path(request["model_directory"]))

    return _run_step(request, "write", write_build)

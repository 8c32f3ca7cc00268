"""`kg.matrix`. The calling process only plans and reports. Runtimes run in workers, so they cannot crash it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

import torch

from .. import runtimes as plugins
from .._api.inputs import Inputs
from .._api.options import parse_nonnegative_number, validate_options
from .._api.request import Request
from .._api.results import get_python_environment
from .._api.serialization import save_by_value
from .._base.definitions import Function
from .._base.errors import UsageError
from .._base.text import format_dtype
from .._suites.validation import normalize_list, validate_choice
from .._torch_support.reachability import find_reachable
from ..runtimes.precision import PRECISIONS, Precision
from . import repository
from .cells import BASELINE, Cell, CellKey, make_failed_cell
from .evaluation import EvaluationSettings
from .results import Matrix
from .scheduling import CellScheduler
from .worker import JOB_FILE

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PRECISION_ALIASES = {"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_PACKAGES: tuple[str, ...] = ("torch", "onnx", "onnxruntime", "onnxruntime-gpu", "nvidia-modelopt")
_PACKAGES += ("tensorrt", "tensorrt-cu13", "tensorrt-rtx", "tensorrt-rtx-cu13")
_MAX_JOB_COUNT = 10
_CELLS_PER_JOB = 2
_BYTES_PER_JOB = 4 << 30  # For torch, a compiler and a CUDA context.
_WEIGHT_COPIES_PER_JOB = 16  # The model, its float64 run, its exports and the build.


class Options(TypedDict, total=False):
    """The options that are passed to `kg.compare`."""

    name: str
    seed: int
    device: str | torch.device
    warmup: int | Literal["auto"]
    repeats: int | Literal["auto"]
    method: Literal["auto", "cupti", "event"]
    cache: Literal["cold", "warm"]


def _parse_precision(spelling: object) -> Precision:
    normalized = str(spelling).lower().removeprefix("torch.")
    return PRECISIONS[
        PRECISIONS.index(validate_choice("precision", _PRECISION_ALIASES.get(normalized, normalized), PRECISIONS))
    ]


def _list_cell_keys(cases: Sequence[str], runtimes: Sequence[str], precisions: Sequence[Precision]) -> list[CellKey]:
    """Keep the cases of one runtime and precision adjacent, so that the builds of a batch take similar times."""
    requested = [(runtime, precision) for runtime in runtimes for precision in precisions]
    return [CellKey(case, *pair) for pair in dict.fromkeys([BASELINE, *requested]) for case in cases]


def _require_float32(model: Function, requests: Mapping[str, Request]) -> None:
    found = find_reachable(model)
    dtypes = {format_dtype(t.dtype) for t in (*found.get_parameters(), *found.get_buffers()) if t.is_floating_point()}
    dtypes |= {request.dtype for request in requests.values() if "float" in request.dtype}
    if others := sorted(dtypes - {"float32"}):
        raise UsageError(f"a matrix starts from float32 weights and inputs, and these have {', '.join(others)}")


def _choose_job_count(model: Function, device: str, cell_count: int) -> int:
    found = find_reachable(model)
    weight_bytes = sum(tensor.nbytes for tensor in (*found.get_parameters(), *found.get_buffers(), *found.tensors))
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if device != "cpu":
        memory_bytes = min(memory_bytes, torch.cuda.get_device_properties(device).total_memory)
    max_jobs_in_memory = memory_bytes * 3 // 4 // (_BYTES_PER_JOB + _WEIGHT_COPIES_PER_JOB * weight_bytes)
    return max(
        1, min(_MAX_JOB_COUNT, len(os.sched_getaffinity(0)) * 2 // 3, cell_count // _CELLS_PER_JOB, max_jobs_in_memory)
    )


def _format_device_name(device: str) -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name(device)} ({device})"
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{found[1] if found else 'CPU'} (cpu, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)})"
    )


def _get_package_versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {**get_python_environment(), **{name: package.version for name, package in found.items() if package}}


def _prepare_output_directory(output_directory: Path, name: str, cases: Sequence[str]) -> dict[str, Path]:
    """Create `output_directory`, and return the directory of each case's model. Raise if one must not be replaced."""
    names = repository.make_model_names(name, cases)
    model_directories = {case: output_directory / "model_repository" / names[case] for case in cases}
    for directory in model_directories.values():
        repository.require_replaceable_model(directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    return model_directories


def _measure_cells(scheduler: CellScheduler, keys: Sequence[CellKey]) -> Iterator[Cell]:
    """Measure the baselines first, and skip the other cells of any case on which the model itself fails."""
    failed_cases = {}
    for cell in scheduler.measure_cells([key for key in keys if key.is_baseline()]):
        if cell.verdict in ("invalid_problem", "harness_error"):
            failed_cases[cell.case] = cell.verdict
        yield cell
    other_keys = [key for key in keys if not key.is_baseline()]
    for key in other_keys:
        if key.case in failed_cases:
            yield make_failed_cell(key, failed_cases[key.case], "not built, because eager fp32 failed on this case")
    yield from scheduler.measure_cells([key for key in other_keys if key.case not in failed_cases])


def _write_advised_models(
    report: Matrix, scheduler: CellScheduler, model_directories: Mapping[str, Path], output_directory: Path
) -> None:
    """Write the model of every case to a staging directory, and install them only if all succeed."""
    advice = report.advice
    if advice.runtime is None or advice.precision is None:
        return
    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".models-") as staging_directory:
        staged = {
            CellKey(case, advice.runtime, advice.precision): Path(staging_directory, directory.name).absolute()
            for case, directory in model_directories.items()
        }
        results = scheduler.write_models(staged)
        if failed_cells := [result for result in results if isinstance(result, Cell)]:
            report.model_error = failed_cells[0].format_failure()
            return
        for key, staged_directory in staged.items():
            repository.install_model(staged_directory, model_directories[key.case])
    report.models = [str(directory) for directory in model_directories.values()]
    report.model_note = str(results[0])


class MatrixInterrupted(KeyboardInterrupt):
    """`report` has the cells that were finished before the interrupt."""

    def __init__(self, report: Matrix) -> None:
        super().__init__()
        self.report = report


def matrix(
    model: Function,
    inputs: Inputs | Mapping[str, Inputs],
    *,
    runtimes: str | Sequence[str] | None = None,
    precisions: str | Sequence[str | torch.dtype] | None = None,
    max_error: float | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    timeout: float = 600,
    progress: Callable[[Cell], None] | None = None,
    **options: Unpack[Options],
) -> Matrix:
    """Gate and time a float32 model on each runtime at each precision, and advise which to adopt.

    `inputs` is as for `kg.compare`, or a dict that maps case names to such inputs. If `out` is given, the reports and
    the advised model are written to that directory.
    """
    started = time.monotonic()
    for keyword in options:
        validate_choice("keyword", keyword, [*Options.__annotations__, *matrix.__annotations__])
    given = validate_options(options)
    if max_error is not None:
        max_error = parse_nonnegative_number({"max_error": max_error}, "max_error")
    if not parse_nonnegative_number({"timeout": timeout}, "timeout") or not (
        jobs is None or (type(jobs) is int and jobs > 0)
    ):
        raise UsageError(f"timeout={timeout!r}, jobs={jobs!r}: expected positive numbers")
    runtime_names = [
        plugins.find(name).name for name in (plugins.names() if runtimes is None else normalize_list(runtimes))
    ]
    precision_names = [
        _parse_precision(name) for name in (PRECISIONS[:-1] if precisions is None else normalize_list(precisions))
    ]
    cases = {str(name): case for name, case in inputs.items()} if isinstance(inputs, Mapping) else {"inputs": inputs}
    if not (cases and runtime_names and precision_names):
        raise UsageError("a matrix needs at least one case, one runtime and one precision")
    requests = {name: Request(model, {"cell": model}, case, given, timed=True) for name, case in cases.items()}
    _require_float32(model, requests)

    first_request = next(iter(requests.values()))
    device, shapes = first_request.device, {case: request.shapes for case, request in requests.items()}
    settings = EvaluationSettings(device, max_error, {key: value for key, value in given.items() if key != "name"})
    name = given.get("name") or first_request.name
    report = Matrix(name, _format_device_name(device), shapes, [], max_error, _get_package_versions())
    model_directories = {} if out is None else _prepare_output_directory(Path(out), name, list(cases))

    keys = _list_cell_keys(list(cases), runtime_names, precision_names)
    reasons = {key: plugins.why_unavailable(key.runtime, device, None, key.precision) for key in keys}
    report.cells = [make_failed_cell(key, "unsupported", reason) for key, reason in reasons.items() if reason]
    supported_keys = [key for key in keys if not reasons[key]]
    worker_count = min(jobs or _choose_job_count(model, device, len(supported_keys)), len(supported_keys))
    try:
        with (
            tempfile.TemporaryDirectory(prefix="kernelgate-") as job_directory,
            contextlib.closing(CellScheduler(device, worker_count, Path(job_directory), timeout)) as scheduler,
        ):
            scheduler.start_workers()
            job = model, {case: request.inputs for case, request in requests.items()}, settings, torch.get_num_threads()
            save_by_value(
                job, Path(job_directory, JOB_FILE), requests.values(), "the model cannot be sent to a worker process"
            )
            for cell in _measure_cells(scheduler, supported_keys):
                report.cells.append(cell)
                if progress:
                    progress(cell)
            if out is not None:
                _write_advised_models(report, scheduler, model_directories, Path(out))
    except KeyboardInterrupt:
        report.interrupted = True
        raise MatrixInterrupted(report) from None
    finally:
        report.cells.sort(key=lambda cell: keys.index(cell.key))
        if not report.models and (stale := [str(path) for path in model_directories.values() if path.exists()]):
            report.model_note = f"From an earlier run: {', '.join(stale)}."
        report.seconds = time.monotonic() - started
        if out is not None and any(cell.verdict != "unsupported" for cell in report.cells):
            report.save(out)
    return report

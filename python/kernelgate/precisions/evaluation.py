"""Builds, gates and times the cells of one case. This runs in a worker process."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from .. import runtimes
from .._api import evaluation
from .._api.inputs import Inputs, normalize_inputs
from .._api.results import Row
from .._base.definitions import Function
from .._base.errors import ProblemError
from .._suites.recipes import Recipe
from .._torch_support.argument_tree import find_leaves, flatten_arguments
from .._torch_support.devices import preserve_rng_state
from ..runtimes.plugin import Built
from ..runtimes.precision import QUANTIZED_PRECISIONS, Precision, Scheme
from ..runtimes.source import Source
from .cells import Cell, CellKey, make_cell
from .repository import write_model
from .simulation import get_declared_precision, make_reference

_MIN_CALIBRATION_SETS, _MAX_CALIBRATION_SETS = 8, 128
_CALIBRATION_ELEMENTS = 1 << 18  # With fewer, the calibrated range would often clip ordinary inputs.
_ERROR_SETS = 3
_SLOW_CALL_SECONDS = 0.03
_EMULATION_NOTE = "it rounds to this precision but has no kernels for it, so it is not advised"
# The gate derives its seeds from a hash, so they differ from these. Torch's CPU generator uses only 32 bits of a seed.
_CALIBRATION_SEED, _ERROR_SEED = 1 << 30, 3 << 30


@dataclass(frozen=True)
class EvaluationSettings:
    device: str
    max_error: float | None
    options: Mapping[str, Any]  # For `kg.compare`.


def _generate_arguments(inputs: Inputs, device: str, seed: int) -> list[Any]:
    with preserve_rng_state(device):
        torch.manual_seed(seed % 2**63)
        leaves: list[tuple[str, Any]] = []
        rebuild_arguments = flatten_arguments(
            normalize_inputs(inputs() if callable(inputs) else inputs), "", (Recipe,), leaves
        )
        return list(rebuild_arguments([recipe.draw(device) for _, recipe in leaves]))


def _collect_tensors(value: Any) -> list[torch.Tensor]:
    """Return the tensors in `value` sorted by path, so that the order of a dict's keys does not matter."""
    return [tensor for _, tensor in sorted(find_leaves(value, "", torch.Tensor), key=lambda leaf: leaf[0])]


def _get_finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


class CaseEvaluator:
    def __init__(
        self,
        model: Function,
        inputs: Inputs,
        settings: EvaluationSettings,
        cache_directory: Path,
        on_stage: Callable[[str], None],
    ) -> None:
        self.inputs, self.settings, self._seed = inputs, settings, settings.options.get("seed", 0)
        example, other = self._generate_argument_sets(_CALIBRATION_SEED, 2)
        inputs_vary = not all(map(torch.equal, _collect_tensors(example), _collect_tensors(other)))
        elements = sum(tensor.numel() for tensor in _collect_tensors(example))
        count = min(max(_CALIBRATION_ELEMENTS // max(elements, 1), _MIN_CALIBRATION_SETS), _MAX_CALIBRATION_SETS)
        calibration = functools.partial(self._generate_argument_sets, _CALIBRATION_SEED, count) if inputs_vary else None
        self.source = Source(
            model, example, settings.device, calibration=calibration, cache_directory=cache_directory, on_stage=on_stage
        )
        self._export_row: Row | None = None
        self._eager_outputs: list[torch.Tensor] | None = None
        self._cpu_repeats: int | None = None

    def _generate_argument_sets(self, first_seed: int, count: int) -> Iterator[list[Any]]:
        first_seed += _MAX_CALIBRATION_SETS * self._seed
        return (_generate_arguments(self.inputs, self.settings.device, first_seed + index) for index in range(count))

    def build_cell(self, runtime: str, precision: Precision) -> tuple[Built, float]:
        """Return the build and its duration in seconds."""
        started = time.perf_counter()
        with self.source.stage("build"):
            built = runtimes.find(runtime).build(self.source, precision)
            if (precision in QUANTIZED_PRECISIONS) != (built.scheme is not None):
                raise TypeError(
                    f"`Built.scheme` must be set for {', '.join(QUANTIZED_PRECISIONS)}, and for no other precision"
                )
        if self.source.device.type == "cuda":
            torch.cuda.synchronize()
        return built, time.perf_counter() - started

    def _verify_export(self) -> None:
        """R runs on the exported graph, so an export bug would widen the tolerance enough to hide itself."""
        if self._export_row is None:
            exported = self.source.nested(self.source.graph())
            self._export_row = evaluation.check(
                self.source.function, exported, self.inputs, device=self.settings.device, assumes="frozen_weights"
            )
        if not self._export_row:
            raise ProblemError(f"the exported graph differs from the model: {self._export_row.detail}")

    def gate_function(self, function: Function, precision: Precision, scheme: Scheme | None, timed: bool) -> Row:
        with self.source.stage("simulate"):
            if scheme:
                self._verify_export()
            failures: list[Exception] = []
            reference = make_reference(self.source, scheme, failures)
        # The name is hashed into the seeds of the trials.
        options = {**self.settings.options, "device": self.settings.device, "name": "op"}
        options["precision"] = get_declared_precision(precision, scheme)
        candidate = self.source.attach_weights(function)
        self.source.report_stage("gate")
        if timed and self.settings.device == "cpu":
            self._cpu_repeats = self._cpu_repeats or self._choose_cpu_repeats()
            options.setdefault("repeats", self._cpu_repeats)
        if timed:
            (row,) = evaluation.compare(reference, {"cell": candidate}, self.inputs, **options)
        else:
            row = evaluation.check(reference, candidate, self.inputs, **options)
        # If the simulation raised, the gate used float32's tolerance, so the `wrong` verdict is not the cell's fault.
        if failures and row.verdict == "wrong" and options["precision"] != "full":
            with self.source.stage("simulate"):
                raise failures[0]
        return row

    def _compute_outputs(self, function: Function) -> list[torch.Tensor]:
        calls = (
            self.source.arguments(self.source.tensors(arguments))
            for arguments in self._generate_argument_sets(_ERROR_SEED, _ERROR_SETS)
        )
        results = [tensor.detach().clone() for arguments in calls for tensor in _collect_tensors(function(*arguments))]
        # Differences between integer outputs, such as indices, are meaningless and would dominate the errors.
        return [tensor for tensor in results if tensor.is_floating_point()] or results

    def _choose_cpu_repeats(self) -> int:
        """The timer's default time limit gives only 4 samples of a model with weights, too few to rank cells."""
        arguments, started = self.source.arguments(), time.perf_counter()
        with contextlib.suppress(Exception):  # The gate reports the exception.
            self.source.function(*arguments)
        return 32 if time.perf_counter() - started < _SLOW_CALL_SECONDS else 8

    def _compute_errors(self, function: Function) -> tuple[float, float]:
        """Return the maximum absolute error against eager fp32, and the RMS error divided by the outputs' RMS."""
        if self._eager_outputs is None:
            self._eager_outputs = self._compute_outputs(self.source.function)
        max_error = error_squares = output_squares = 0.0
        for actual, expected in zip(self._compute_outputs(function), self._eager_outputs, strict=True):
            actual, expected = actual.double(), expected.double()
            is_same = (actual == expected) | (actual.isnan() & expected.isnan())
            errors = (actual - expected).abs().masked_fill(is_same, 0).nan_to_num(math.inf, math.inf)
            max_error = max(max_error, float(errors.max()) if errors.numel() else 0)
            error_squares += float(errors.square().sum())
            output_squares += float(expected.nan_to_num(0, 0, 0).square().sum())
        return max_error, math.sqrt(error_squares / output_squares) if output_squares else error_squares and math.inf

    def _measure_untraced_host_us(self, function: Function) -> float:
        """CUPTI tracing slows each launch, and the advice depends on whether the cell is launch-bound without it."""
        with self.source.stage("gate"):
            row = evaluation.time(function, self.inputs, device=self.settings.device, method="event", cache="warm")
            if row.timing is None:
                raise RuntimeError(row.detail)
        return float(row.timing.host_us)

    def measure_cell(self, key: CellKey, built: Built, build_seconds: float) -> Cell:
        row = self.gate_function(built.function, key.precision, built.scheme, built.timed).to_dict()
        row["notes"] = [*built.notes, *row["notes"], *([_EMULATION_NOTE] if built.emulated else [])]
        is_correct = row["verdict"] == "correct"
        cell_fields: dict[str, object] = {
            "stage": "" if is_correct else "gate",
            "build_s": build_seconds,
            "size_bytes": built.size_bytes,
            "fallbacks": [asdict(fallback) for fallback in built.fallbacks],
            "emulated": bool(built.emulated),
            "scheme": built.scheme and asdict(built.scheme),
        }
        if is_correct or (row["failure"] and row["failure"]["kind"] in ("values", "non_finite")):
            with self.source.stage("gate"):
                max_error, relative_error = self._compute_errors(built.function)
            cell_fields["max_error"] = _get_finite_or_none(max_error)
            cell_fields["relative_error"] = _get_finite_or_none(relative_error)
            if is_correct and (limit := self.settings.max_error) is not None and max_error > limit:
                row["verdict"], cell_fields["stage"] = "wrong", "max-error"
                row["detail"] = f"its error against eager fp32 is {max_error:.3g}, over the limit of {limit:g}"
        if row["verdict"] == "correct" and row["speedup"]:
            timing = row["timing"]
            if timing["launch_bound"] and timing["method"] == "cupti":
                timing["host_us"] = self._measure_untraced_host_us(built.function)
                timing["launch_bound"] = timing["host_us"] > timing["time_us"]["value"]
            if built.workspace_bytes is not None and timing["peak_memory_bytes"] is not None:
                cell_fields["memory_bytes"] = timing["peak_memory_bytes"] + built.workspace_bytes
        return make_cell(key, row, **cell_fields)

    def write_cell_model(self, key: CellKey, model_directory: Path) -> str:
        """Build the cell, save it for Triton Inference Server and gate the saved model. Return the runtime's note."""
        built, _ = self.build_cell(key.runtime, key.precision)
        with self.source.stage("save"):
            deployment = write_model(model_directory, self.source, built)
        row = self.gate_function(deployment.reloaded or built.function, key.precision, built.scheme, timed=False)
        if not row:
            raise runtimes.BuildError("gate", f"the saved model is {row.verdict}: {row.detail}")
        return deployment.note

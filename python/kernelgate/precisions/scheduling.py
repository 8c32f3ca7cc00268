"""Runs cells on the C++ `WorkerPool`: a batch is built in parallel, and its cells are then timed one at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .. import _core
from .._api.isolation import make_worker_pool
from . import worker
from .cells import Cell, CellKey, make_failed_cell
from .worker import StepReply, StepRequest


def _make_process_failure_cell(key: CellKey, outcome: _core.CallOutcome) -> Cell:
    summary, output = f"its process {outcome.detail}", outcome.output.strip()
    if outcome.exit_code and output:
        summary += f": {output.splitlines()[-1]}"
    return make_failed_cell(key, outcome.verdict, f"{summary}\n{output}".strip(), outcome.stage or "start")


class CellScheduler:
    """`timeout` is the limit in seconds for each stage of a cell. The job must be saved before the first call."""

    def __init__(self, device: str, worker_count: int, job_directory: Path, timeout: float) -> None:
        # By default, Inductor would start one compile thread per core in every worker.
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", "1")}
        self._pool = make_worker_pool(
            device, worker_count=worker_count, environment=environment if worker_count > 1 else {}, forward_output=False
        )
        self._worker_count, self._job_directory, self._timeout = worker_count, job_directory, timeout

    def start_workers(self) -> None:
        self._pool.start_workers()

    def close(self) -> None:
        self._pool.close()

    def _assign_workers(self, keys: Sequence[CellKey]) -> Iterator[dict[int, CellKey]]:
        """Split `keys` into batches, each of which maps a worker index to a key."""
        for first in range(0, len(keys), self._worker_count):
            yield dict(enumerate(keys[first : first + self._worker_count]))

    def _call_workers(
        self,
        function: Callable[[StepRequest], StepReply],
        batch: Mapping[int, CellKey],
        model_directories: Mapping[CellKey, Path] | None = None,
    ) -> list[Cell | str]:
        """Call `function` in parallel. Return, for each key, its measured or failed cell, or else the reply's note."""
        calls = []
        for index, key in batch.items():
            model_directory = str(model_directories[key]) if model_directories else ""
            request = StepRequest(job_directory=str(self._job_directory), key=key, model_directory=model_directory)
            calls.append((index, f"{function.__module__}:{function.__name__}", json.dumps(request)))
        results: list[Cell | str] = []
        for (index, key), outcome in zip(batch.items(), self._pool.call_functions(calls, self._timeout), strict=True):
            if outcome.verdict:
                results.append(_make_process_failure_cell(key, outcome))
                continue
            reply: StepReply = json.loads(outcome.result)
            if not reply["is_device_usable"]:
                self._pool.kill_worker(index)
            results.append(reply["note"] if reply["cell"] is None else Cell(reply["cell"]))
        return results

    def measure_cells(self, keys: Sequence[CellKey]) -> Iterator[Cell]:
        """No build runs while a cell is timed, because builds use every core and TensorRT's use the GPU."""
        for batch in self._assign_workers(keys):
            for (index, key), result in zip(batch.items(), self._call_workers(worker.build_cell, batch), strict=True):
                (cell,) = (
                    [result] if isinstance(result, Cell) else self._call_workers(worker.measure_cell, {index: key})
                )
                assert isinstance(cell, Cell)
                yield cell

    def write_models(self, model_directories: Mapping[CellKey, Path]) -> list[Cell | str]:
        """Return, for each key, the runtime's note on its model, or the failed cell if it was not written."""
        return [
            result
            for batch in self._assign_workers(list(model_directories))
            for result in self._call_workers(worker.write_cell_model, batch, model_directories)
        ]

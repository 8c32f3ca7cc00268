#!/usr/bin/env python3
"""Gates four candidates on every problem under a directory, through the `kernelgate` command.

The reference and its torch.compile form are expected to be correct. The reference with its last element corrupted, or
scaled by 1.5, is expected to be wrong. Each problem runs its smallest and its largest workload.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench_support import KERNELGATE  # First, since it puts the build's package on the path.

from kernelgate.problems import definition, dialect, document, inputs, workloads

MAX_CPU_ELEMENTS = 4_000_000
# An upper estimate of a worker's GPU memory: its CUDA context, and several copies of each tensor, one in float64.
CONTEXT_BYTES, BYTES_PER_ELEMENT = 2**30, 44

FAULT_TEMPLATE = """

import torch as _torch

_reference = run

def run(*arguments):
    result = _reference(*arguments)
    outputs = list(result) if isinstance(result, (tuple, list)) else [result]
    y = outputs[-1].to(_torch.float32, copy=True).contiguous()
    {}
    outputs[-1] = y.to(outputs[-1].dtype)
    return outputs if isinstance(result, (tuple, list)) else outputs[0]
"""
# For each candidate: the text appended to the reference's source, and the expected verdict.
CANDIDATES = {
    "same": ("", "correct"),
    "compiled": ("\n\nimport torch as _torch\n\nrun = _torch.compile(run)\n", "correct"),
    "corrupted": (
        FAULT_TEMPLATE.format("y.view(-1)[-1] += y.view(-1)[-1].abs() + y.norm() / y.numel() ** 0.5"),
        "wrong",
    ),
    "scaled": (FAULT_TEMPLATE.format("y *= 1.5"), "wrong"),
}


@dataclass
class Problem:
    name: str
    directory: Path
    source: str
    elements: dict[int, int]  # Inputs and outputs together, by case.

    @property
    def memory(self) -> int:
        return CONTEXT_BYTES + BYTES_PER_ELEMENT * max(self.elements.values())


def read_problem(directory: Path, name: str, smallest_only: bool) -> Problem:
    root, lines = (
        document.read_value(directory / "definition.json"),
        workloads.read_workloads(directory / "workload.jsonl"),
    )
    defined = definition.Definition(root, dialect.choose_dialect("auto", root, lines)[0])

    def count_elements(line: document.Field) -> int:
        _, axes = workloads.resolve_axes(defined, dialect.unwrap_workload(line)["axes"])
        return sum(
            math.prod(inputs.evaluate_shape(each, axes, line) or ()) for each in defined.inputs + defined.outputs
        )

    sizes = [count_elements(line) for line in lines]
    chosen = [min(sizes)] if smallest_only else [min(sizes), max(sizes)]
    return Problem(name, directory, defined.source, {sizes.index(size): size for size in chosen})


def run_gate(problem: Problem, device: str) -> tuple[list[dict[str, Any]], str]:
    """Return the rows and "", or no rows and the command's error message."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [KERNELGATE, "run", "--device", device, "--checks", "correctness"]
        command += [
            "--definition",
            problem.directory / "definition.json",
            "--workloads",
            problem.directory / "workload.jsonl",
        ]
        command += ["--format", "json", "--case-indices", ",".join(map(str, problem.elements))]
        for name, (addition, _) in CANDIDATES.items():
            (Path(scratch) / f"{name}.py").write_text(problem.source + addition)
            command += ["--candidate", Path(scratch) / f"{name}.py"]
        # Problems run in parallel, so each is limited to one core.
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if not done.stdout:
        return [], f"exit {done.returncode}: {done.stderr.strip()[-500:]}"
    return json.loads(done.stdout)["rows"], ""


def report_problem(problem: Problem, rows: list[dict[str, Any]], error: str) -> list[str]:
    """Print the problem's verdicts, and return a message for each unexpected one."""
    exceptions = [f"{problem.name}: {error}"] if error else []
    cells = []
    for case, elements in problem.elements.items():
        verdicts = "".join(
            row["verdict"][0] if row["verdict"] in ("correct", "wrong") else "!" for row in rows if row["case"] == case
        )
        cells.append(f"{elements:>14,} {verdicts or '-':<4}")
    for row in rows:
        if row["verdict"] != CANDIDATES[row["kernel"]][1]:
            cause = " ".join([row["detail"].partition("\n")[0], *row["notes"]])
            exceptions.append(f"{problem.name}, case {row['case']}, {row['kernel']}: {row['verdict']}. {cause[:300]}")
    print(f"{problem.name[-48:]:<48}{''.join(cells)}", flush=True)
    return exceptions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains directories with a definition.json and a workload.jsonl")
    parser.add_argument("--cpu", action="store_true", help="the smallest workload of problems that fit a CPU")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--memory", type=float, default=70, metavar="GIB", help="the GPU memory limit for concurrent problems"
    )
    parser.add_argument("--only", default="", metavar="REGEX")
    options = parser.parse_args()

    directories = sorted(path.parent for path in options.directory.resolve().rglob("workload.jsonl"))
    waiting = [
        read_problem(directory, f"{directory.parent.name}/{directory.name}", options.cpu)
        for directory in directories
        if re.search(options.only, str(directory))
    ]
    if options.cpu:
        waiting = [problem for problem in waiting if max(problem.elements.values()) < MAX_CPU_ELEMENTS]
    if not waiting:
        parser.error(f"no problem to run under {options.directory}")
    waiting.sort(key=lambda problem: -problem.memory)
    print(f"{len(waiting)} problems. Elements, then c(orrect), w(rong) or ! for: {', '.join(CANDIDATES)}", flush=True)

    start, exceptions, row_count, as_expected = time.perf_counter(), [], 0, 0
    running: dict[Future[tuple[list[dict[str, Any]], str]], Problem] = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        while waiting or running:
            for problem in list(waiting):
                free_memory = options.memory * 2**30 - sum(other.memory for other in running.values())
                if not running or (len(running) < options.jobs and problem.memory <= free_memory):
                    running[pool.submit(run_gate, problem, "cpu" if options.cpu else "cuda")] = problem
                    waiting.remove(problem)
            for task in wait(running, return_when=FIRST_COMPLETED).done:
                rows, error = task.result()
                exceptions += report_problem(running.pop(task), rows, error)
                row_count += len(rows)
                as_expected += sum(row["verdict"] == CANDIDATES[row["kernel"]][1] for row in rows)
    print(
        f"{as_expected} of {row_count} rows as expected, in {time.perf_counter() - start:.0f} s", *exceptions, sep="\n"
    )
    return 0 if as_expected == row_count > 0 else 1


if __name__ == "__main__":
    sys.exit(main())

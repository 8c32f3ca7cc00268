"""Collects measured runs for nightly.py, and analyses them with `compare` and the history."""

import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench_support import BUILD, KERNELGATE, print_table

BASELINE_SUITE, SLOWED_SUITE = (BUILD / "lib" / f"lib{name}.so" for name in ("nightly_suite", "nightly_planted_suite"))


@dataclass(frozen=True)
class Experiment:
    ops: dict[str, Any]
    op: str
    size: int  # The axis `n` of the row with the injected slowdown.
    slowdown: float
    # The extra work per unit of slowdown. About 7% of the GPU row's time is latency, which extra work does not
    # increase.
    work_per_time: float = 1

    def make_slowdown_environment(self, slowdown: float) -> dict[str, str]:
        return {"PLANT_SIZE": str(self.size), "PLANT_SHARE": str(slowdown * self.work_per_time)}


GPU_SIZES = [1 << 10, 1 << 14, 1 << 17, 1 << 19, 1 << 20, 1 << 21, 1 << 22, 6 << 20, 1 << 23, 1 << 24]
SHIPPED = {"dtype": "float32", "axes": {"rows": [4, 16, 128], "cols": 1024}}
EXPERIMENTS = {
    "cuda": Experiment({"sum": {"axes": {"n": GPU_SIZES}}}, "sum", 6 << 20, 0.02, 1.07),
    "cpu": Experiment(
        {"squash": {"axes": {"n": [256, 1024, 2048]}}} | dict.fromkeys(["add", "gelu", "silu_mul", "softmax"], SHIPPED),
        "squash",
        2048,
        1.0,
    ),
}


def run_kernelgate(*arguments: object, env: dict[str, str] | None = None) -> str:
    command = [str(word) for word in (KERNELGATE, *arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout[-600:]}{done.stderr}")
    return done.stdout


def collect_runs(directory: Path, device: str, counts: dict[str, int], rounds: int, budget: float) -> None:
    """Interleave the three kinds of run, so that exceeding `budget` seconds reduces each in proportion."""
    experiment = EXPERIMENTS[device]
    directory.mkdir(parents=True, exist_ok=True)
    full_config, single_case_config = directory / "whole.yaml", directory / "one-case.yaml"
    full_config.write_text(json.dumps({"device": device, "ops": experiment.ops}))
    single_case_config.write_text(
        json.dumps({"device": device, "ops": {experiment.op: {"axes": {"n": experiment.size}}}})
    )
    two_builds = ["--baseline-suite", BASELINE_SUITE, "--threshold", "0.3%", "--benchmark_repetitions", rounds]
    commands = {
        "unchanged": ([full_config, "--suite", BASELINE_SUITE], {}),
        "planted": ([full_config, "--suite", SLOWED_SUITE], experiment.make_slowdown_environment(experiment.slowdown)),
        "builds": (
            [single_case_config, "--suite", SLOWED_SUITE, *two_builds],
            experiment.make_slowdown_environment(0.01 if device == "cuda" else 1),
        ),
    }
    start = time.monotonic()
    for _, kind, index in sorted((i / count, kind, i) for kind, count in counts.items() for i in range(count)):
        if time.monotonic() - start > budget:
            print(f"stopped by the budget of {budget:g} s")
            break
        arguments, env = commands[kind]
        (directory / f"{kind}-{index:02}.json").write_text(
            run_kernelgate("run", *arguments, "--format", "json", env=env)
        )
        print(f"{time.monotonic() - start:6.1f} s  {kind} {index}", flush=True)


def summarize_comparisons(label: str, comparisons: Iterable[dict[str, Any]], size: int | None) -> list[object]:
    """Return one table row. `size` is the axis `n` of the slowed row, or None if no row was slowed."""
    count = alarms = found = 0
    verdicts: Counter[str] = Counter()
    planted: list[dict[str, Any]] = []
    for comparison in comparisons:
        rows = comparison["rows"]
        planted_rows = [row for row in rows if row["kernel"] == "planted" and row["axes"]["n"] == size]
        others = [row for row in rows if row not in planted_rows]
        count += 1
        alarms += any(row["verdict"] in ("slower", "broken", "missing") for row in others)
        found += any(row["verdict"] == "slower" for row in planted_rows)
        verdicts.update(row["verdict"] for row in others)
        planted += planted_rows
    planted_cells = ["", "", ""]
    if planted:
        change = statistics.median(row["new_us"] / row["old_us"] - 1 for row in planted)
        planted_cells = [str(found), f"{change:+.2%}", f"{statistics.median(row['old_us'] for row in planted):.1f}"]
    return [label, count, alarms, *planted_cells, *(verdicts[name] for name in ("unchanged", "inconclusive", "faster"))]


def analyse_runs(directory: Path) -> None:
    unchanged, planted, builds = (
        sorted(directory.glob(f"{kind}-*.json")) for kind in ("unchanged", "planted", "builds")
    )
    device = json.loads((directory / "whole.yaml").read_text())["device"]
    size = EXPERIMENTS[device].size
    rows = len(json.loads(unchanged[0].read_text())["rows"]) if unchanged else 0
    print(f"{device}: {len(unchanged)} unchanged runs of {rows} rows")

    def compare_pairs(pairs: Iterable[tuple[Path, ...]]) -> Iterable[dict[str, Any]]:
        return (json.loads(run_kernelgate("compare", *pair, "--format", "json")) for pair in pairs)

    with tempfile.TemporaryDirectory() as scratch:

        def add_to_history(paths: list[Path]) -> list[dict[str, Any]]:
            history = Path(scratch, "history.db")
            return [json.loads(run_kernelgate("history", history, "add", path, "--format", "json")) for path in paths]

        table = [
            summarize_comparisons("unchanged, every pair", compare_pairs(itertools.permutations(unchanged, 2)), None),
            summarize_comparisons("unchanged, history", add_to_history(unchanged)[1:], None),
            summarize_comparisons("planted, every pair", compare_pairs(itertools.product(unchanged, planted)), size),
            summarize_comparisons("planted, history", add_to_history(planted), size),
            summarize_comparisons("planted, two builds", (json.loads(path.read_text()) for path in builds), size),
        ]
    heading = ["", "comparisons", "false alarms", "found", "plant", "its µs", "unchanged", "inconclusive", "faster"]
    print_table(heading, table)

"""Compares the timer's wall time and variance with those of do_bench and NVBench."""

import collections
import importlib.util
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import timer_kernels
from bench_support import BENCH_DIRECTORY, print_table, read_command_output, time_call
from triton.testing import do_bench

import kernelgate as kg

REPEATS = 8


def _measure_time_us(workload: timer_kernels.Workload, inputs: list[object]) -> float:
    row = kg.time(workload.function, inputs)
    if row.time_us is None:
        raise RuntimeError(f"{row.verdict}: {row.detail} {row.notes}")
    return row.time_us


def _summarize_runs(runs: list[tuple[float, float]]) -> tuple[float, float, float]:
    """Return the median time, its standard deviation in percent, and the median wall time in milliseconds."""
    times, walls = zip(*runs, strict=True)
    median_time = statistics.median(times)
    return median_time, round(100 * statistics.stdev(times) / median_time, 3), round(1e3 * statistics.median(walls), 2)


def _compare_with_do_bench(workloads: dict[str, timer_kernels.Workload]) -> bool:
    rows = []
    for name, workload in workloads.items():
        inputs = workload.make_inputs()

        def run_do_bench(workload: timer_kernels.Workload = workload, inputs: list[object] = inputs) -> float:
            return float(1e3 * do_bench(lambda: workload.function(*inputs)))

        # Each tool's first run loads kernels and fills the allocator's cache, so it is discarded.
        time, spread, wall = _summarize_runs(
            [time_call(_measure_time_us, workload, inputs) for _ in range(1 + REPEATS)][1:]
        )
        peer_time, peer_spread, peer_wall = _summarize_runs([time_call(run_do_bench) for _ in range(1 + REPEATS)][1:])
        min_wall_ratio, max_spread = (10, peer_spread / 2) if time < 100 else (1, max(peer_spread, 0.2))
        missed_targets = ["late"] * (wall * min_wall_ratio > peer_wall) + ["spread"] * (spread > max_spread)
        wall_ratio = round(peer_wall / wall, 1)
        rows.append((name, time, peer_time, spread, peer_spread, wall, peer_wall, wall_ratio, " ".join(missed_targets)))
    print_table(["kernel", "us", "do_bench", "spread %", "do_bench", "wall ms", "do_bench", "sooner", "missed"], rows)
    return not any(row[-1] for row in rows)


def compare_tuning_kernels() -> bool:
    """kg.time compared with do_bench, on the kernels used for tuning"""
    return _compare_with_do_bench(timer_kernels.TUNING)


def compare_held_out_kernels() -> bool:
    """kg.time compared with do_bench, on kernels not used for tuning"""
    return _compare_with_do_bench(timer_kernels.HELD_OUT)


def compare_with_nvbench() -> bool:
    """kg.time takes at most 1/100 of the wall time of NVBench's cold measurement"""
    if not importlib.util.find_spec("cuda.bench"):
        print("not run: pip install cuda-bench")
        return False
    names = ["add 1M", "add 4M", "spin 50"]
    with tempfile.NamedTemporaryFile(suffix=".json") as report:
        printed = read_command_output(
            sys.executable, BENCH_DIRECTORY / "timer_subprocesses.py", "nvbench", report.name, *names
        )
        benchmarks = json.loads(Path(report.name).read_text())["benchmarks"]
    walls = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    rows = []
    for benchmark in benchmarks:
        name, workload = benchmark["name"], timer_kernels.TUNING[benchmark["name"]]
        mean = next(s for s in benchmark["states"][0]["summaries"] if s["tag"] == "nv/cold/time/gpu/mean")
        inputs = workload.make_inputs()
        time, _, wall = _summarize_runs([time_call(_measure_time_us, workload, inputs) for _ in range(REPEATS)])
        rows.append(
            (name, time, 1e6 * float(mean["data"][0]["value"]), wall, 1e3 * walls[name], 1e3 * walls[name] / wall)
        )
    print_table(["kernel", "us", "NVBench", "wall ms", "NVBench", "sooner"], rows)
    return all(row[-1] >= 100 for row in rows)


def measure_timer_steps() -> bool:
    """wall time in us (and count) of each step of kg.time; launch, wait and flush are nested in the other steps"""
    columns = {}
    for name in ("add 1K", "add 1M", "add 4M", "spin 50", "add 64M"):
        workload = timer_kernels.TUNING[name]
        inputs = workload.make_inputs()
        first_wall = time_call(_measure_time_us, workload, inputs)[1]
        with tempfile.NamedTemporaryFile("r") as log:
            os.environ["KERNELGATE_TIMER_LOG"] = log.name
            runs = [time_call(kg.time, workload.function, inputs) for _ in range(REPEATS)]
            del os.environ["KERNELGATE_TIMER_LOG"]
            durations = collections.defaultdict(list)
            for line in log:
                step, microseconds = line.split("\t")
                durations[step].append(float(microseconds))
        column = {step: f"{sum(each) / REPEATS:.0f} ({len(each) / REPEATS:g})" for step, each in durations.items()}
        timing = runs[-1][0].timing
        columns[name] = column | {
            "all of kg.time": f"{1e6 * statistics.mean(wall for _, wall in runs):.0f}",
            "the first kg.time": f"{1e6 * first_wall:.0f}",
            "host per call": f"{timing.host_us:.1f}",
            "warmup + samples": f"{timing.warmup} + {timing.samples}{'' if timing.converged else ' capped'}",
            "min, median, max": " ".join(f"{timing.quantiles_us[tenth]:.4g}" for tenth in (0, 5, 10)),
        }
    names = dict.fromkeys(step for column in columns.values() for step in column)
    print_table(["step", *columns], [(step, *(column.get(step, "") for column in columns.values())) for step in names])
    return True

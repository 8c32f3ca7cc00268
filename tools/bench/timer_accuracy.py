"""Measures the accuracy of times and confidence intervals, and the wall time of a sweep."""

import statistics
import sys

from bench_support import BENCH_DIRECTORY, print_table, read_command_output, run_suite, time_call

SWEEP = {
    "rows": [1, 4, 16, 64, 256, 512, 1024, 2048, 4096, 8192],
    "cols": [128, 256, 512, 768, 1024, 2048, 3072, 4096, 5120, 8192],
}


def measure_spin_accuracy() -> bool:
    """the measured time of a spin kernel is within 1 us of its duration"""
    lengths = [2, 10, 100, 1000]
    settings = {"axes": {"nanoseconds": [1000 * length for length in lengths]}, "baseline": "plain"}
    cupti, events = (
        [row["time_us"] for row in run_suite("timed_spin", settings, "--kernel", "plain", "--method", method)]
        for method in ("cupti", "event")
    )
    print_table(["spin us", "cupti", "event"], zip(lengths, cupti, events, strict=True))
    return all(abs(time - length) <= 1 for length, time in zip(lengths, cupti, strict=True))


def compare_front_ends() -> bool:
    """one kernel's time through C++ and through Python is within 1% (medians of 5)"""
    import timer_kernels
    import torch

    import kernelgate as kg

    sizes, runs = [1024, 4096, 16384], 5
    native = run_suite(
        "timed_add", {"axes": {"rows": sizes, "cols": [1024], "run": list(range(runs))}}, "--kernel", "plain"
    )
    rows = []
    for size in sizes:
        inputs = [kg.random((size, 1024), torch.float32)] * 2
        python = statistics.median(
            kg.compare(torch.add, timer_kernels.launch_add, inputs).rows[0]["time_us"] for _ in range(runs)
        )
        cpp = statistics.median(row["time_us"] for row in native if row["axes"]["rows"] == size)
        rows.append((f"{size}×1024", cpp, python, round(100 * (python / cpp - 1), 2)))
    print_table(["add", "C++ us", "Python us", "difference %"], rows)
    return all(abs(row[-1]) <= 1 for row in rows)


def measure_interval_coverage() -> bool:
    """a self-comparison's interval contains 1 in 93% of 1,000 runs, and a 1% slowdown is detected in 95%"""
    sizes, lengths = [1, 256, 1024, 4096], [20_000, 100_000]
    axes = {"rows": sizes, "cols": [1024], "run": list(range(250))}
    twins = run_suite("timed_add", {"axes": axes, "baseline": "plain"})
    spins = run_suite("timed_spin", {"axes": {"nanoseconds": lengths, "run": list(range(100))}, "baseline": "plain"})

    table, covered, found = [], [], []
    for size in sizes:
        rows = [row for row in twins if row["kernel"] == "twin" and row["axes"]["rows"] == size]
        outcomes = [row["speedup"]["low"] <= 1 <= row["speedup"]["high"] for row in rows]
        table.append((f"add {size}K covers 1", outcomes, rows))
        covered += outcomes
    for length in lengths:
        rows = [row for row in spins if row["kernel"] == "longer" and row["axes"]["nanoseconds"] == length]
        outcomes = [row["speedup"]["high"] < 1 for row in rows]
        table.append((f"spin {length // 1000} is slower", outcomes, rows))
        found.append(statistics.mean(outcomes))
    print_table(
        ["claim", "held", "half width %", "samples"],
        [
            (
                claim,
                f"{sum(outcomes)}/{len(outcomes)}",
                round(50 * statistics.median(row["speedup"]["high"] - row["speedup"]["low"] for row in rows), 3),
                statistics.median(row["timing"]["samples"] for row in rows),
            )
            for claim, outcomes, rows in table
        ],
    )
    print(f"coverage {statistics.mean(covered):.1%}")
    return statistics.mean(covered) >= 0.93 and min(found) >= 0.95


def measure_sweep() -> bool:
    """100 gated, timed cases finish 5 times faster than assert_close and two do_bench calls, including start-up"""
    rows, kernelgate_seconds = time_call(run_suite, "timed_add", {"axes": SWEEP}, "--kernel", "plain")
    speedups, script_seconds = time_call(
        read_command_output, sys.executable, BENCH_DIRECTORY / "timer_subprocesses.py", "script"
    )
    timed = sum(row["speedup"] is not None for row in rows)
    print_table(
        ["tool", "cases", "seconds"],
        [("kernelgate", timed, kernelgate_seconds), ("script", len(speedups.split()), script_seconds)],
    )
    print(
        f"{script_seconds / kernelgate_seconds:.1f} times faster;",
        f"{sum(row['timing']['converged'] for row in rows)} intervals within 0.5%",
    )
    return timed == len(speedups.split()) and script_seconds >= 5 * kernelgate_seconds

#!/usr/bin/env python3
"""Compares a kernel's time through Python and through C++, and measures the wall time of Python API calls.

The kernel is torch's own: the reference of a shipped op, which C++ calls through ATen. The two front ends alternate in
several fresh processes, because a kernel's time varies more between processes than within one.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench_support import KERNELGATE, read_command_output, time_call

OPS = ("add", "gelu", "softmax")
COLUMNS = 4096


def time_through_python(device: str, sizes: list[int]) -> dict[str, Any]:
    import torch

    import kernelgate as kg

    calls = {"add": (torch.add, 2), "gelu": (torch.nn.functional.gelu, 1), "softmax": (lambda x: x.softmax(-1), 1)}
    times = {}
    for op in OPS:
        function, count = calls[op]
        for rows in sizes:
            times[f"{op} {rows}"] = kg.time(function, [kg.random((rows, COLUMNS))] * count, device=device).time_us

    small = [kg.random((32, 32))] * 2
    costs = {}
    for name, call in {
        "kg.time": lambda: kg.time(torch.add, small, device=device),
        "kg.check": lambda: kg.check(torch.add, torch.add, small, device=device),
        "kg.compare": lambda: kg.compare(torch.add, torch.add, small, device=device),
    }.items():
        costs[name] = statistics.median(time_call(call)[1] for _ in range(7)) * 1e3
    return {"times": times, "costs": costs}


def time_through_cpp(device: str, sizes: list[int]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "config.yaml")
        config.write_text(json.dumps({"ops": {op: {"axes": {"rows": sizes, "cols": COLUMNS}} for op in OPS}}))
        results = json.loads(read_command_output(KERNELGATE, "run", config, "--device", device, "--format", "json"))
    times = {f"{row['op']} {row['axes']['rows']}": row["baseline_time_us"] for row in results["rows"]}
    return {"times": times, "device": results["environment"]["device"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--processes", type=int, default=3, help="for each side")
    parser.add_argument("--rows", type=int, nargs="+", default=[64, 1024, 16384], help=f"of {COLUMNS} float32 values")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(time_through_python(arguments.device, arguments.rows)))
        return

    native, hosted = [], []
    for _ in range(arguments.processes):
        native.append(time_through_cpp(arguments.device, arguments.rows))
        hosted.append(json.loads(read_command_output(sys.executable, __file__, *sys.argv[1:], "--child")))
    print(f"{native[0]['device']}: medians of {arguments.processes} processes\n")
    print("| op, rows | C++ (µs) | Python (µs) | difference |\n|---|---|---|---|")
    for case in native[0]["times"]:
        cpp, python = (statistics.median(run["times"][case] for run in side) for side in (native, hosted))
        print(f"| {case} | {cpp:.2f} | {python:.2f} | {python / cpp - 1:+.2%} |")
    print("\n| call, on a 32 × 32 add | wall time (ms) |\n|---|---|")
    for name in hosted[0]["costs"]:
        print(f"| {name} | {statistics.median(run['costs'][name] for run in hosted):.1f} |")


if __name__ == "__main__":
    main()

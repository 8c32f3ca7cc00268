"""Compares deep profiles with Nsight Compute, and measures the cost of a very long trace."""

import contextlib
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench_support import BENCH_DIRECTORY, make_suite_command, print_table, read_command_output

READ, WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
DURATION = "gpu__time_duration.sum"


def _read_ncu_metrics() -> list[dict[str, float]]:
    names = [READ, WRITTEN, OCCUPANCY, DURATION]
    options = [
        "--clock-control",
        "none",
        "--profile-from-start",
        "off",
        "--csv",
        "--page",
        "raw",
        "--print-units",
        "base",
    ]
    printed = read_command_output(
        "ncu", *options, "--metrics", ",".join(names), sys.executable, BENCH_DIRECTORY / "timer_subprocesses.py", "ncu"
    )
    _units, *kernels = csv.DictReader(line for line in printed.splitlines() if line.startswith('"'))
    return [{name: float(kernel[name].replace(",", "")) for name in names} for kernel in kernels]


def compare_with_ncu() -> bool:
    """deep mode names the known bound, and its DRAM bytes and achieved occupancy are within 5% of ncu's"""
    import timer_kernels

    import kernelgate as kg

    counted = {}
    for bound, workload in timer_kernels.PROFILED.items():
        row = kg.time(workload.function, workload.make_inputs(), profile="deep")
        if not row.profile or not row.profile["counters"]:
            raise RuntimeError(f"no counters: {row.detail} {row.profile}")
        counters = counted[bound] = row.profile["counters"]
        busy = {name.split(".")[0]: round(value) for name, value in counters["metrics"].items() if "elapsed" in name}
        print(f"{bound}: {row.time_us:.1f} us, {counters['passes']} passes, missing {counters['missing']}")
        print(f"  {row.profile['roofline']}\n  {busy}\n  {counters['advice']}")

    rows, met = [], True
    for (bound, counters), peer in zip(counted.items(), _read_ncu_metrics(), strict=True):
        ours = counters["metrics"]
        megabytes = [(metrics[READ] + metrics[WRITTEN]) / 1e6 for metrics in (ours, peer)]
        occupancy = [ours[OCCUPANCY], peer[OCCUPANCY]]
        rows.append((bound, counters["bound"], *megabytes, *occupancy, ours[DURATION] / 1e3, peer[DURATION] / 1e3))
        met &= bound == counters["bound"] and all(abs(a / b - 1) <= 0.05 for a, b in (megabytes, occupancy))
    print_table(["known", "named", "DRAM MB", "ncu", "occupancy %", "ncu", "us", "ncu"], rows)
    return met


def _measure_peak_megabytes(process: "subprocess.Popen[bytes]") -> float:
    """Wait for `process`, and return the sum of its and its descendants' peak RSS."""
    peaks = {process.pid: 0}
    while process.poll() is None:
        for path in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError, KeyError):
                status = dict(line.split(":", 1) for line in path.read_text().splitlines())
                if int(status["Pid"]) in peaks or int(status["PPid"]) in peaks:
                    peaks[int(status["Pid"])] = int(status["VmHWM"].split()[0])
        time.sleep(0.02)
    if process.returncode != 0:
        raise RuntimeError(f"kernelgate exited with {process.returncode}")
    return sum(peaks.values()) / 1e3


def _run_trace(launches: int, calls: int) -> tuple[int, float, float, float]:
    """Return the exported kernel count, the file's megabytes, the export's seconds and the run's peak megabytes."""
    with tempfile.TemporaryDirectory() as directory:
        settings = {"axes": {"nanoseconds": [0], "launches": [launches]}, "baseline": "plain"}
        flags = [
            "--kernel",
            "plain",
            "--checks",
            "profile",
            "--warmup",
            "1",
            "--repeats",
            str(calls),
            "--out",
            directory,
        ]
        log, export = Path(directory, "steps"), Path(directory, "trace.json")
        command = make_suite_command(directory, "timed_spin", settings, *flags)
        environment = os.environ | {"KERNELGATE_TIMER_LOG": str(log)}
        peak = _measure_peak_megabytes(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment))
        seconds = float(dict(line.split("\t") for line in log.read_text().splitlines())["trace export"]) / 1e6
        with export.open("rb") as lines:
            kernels = sum(line.startswith(b'{"ph":"X","cat":"kernel"') for line in lines)
        return kernels, export.stat().st_size / 1e6, seconds, peak


def measure_long_trace() -> bool:
    """a trace of a million launches loses none, exports in 5 s and adds at most 500 MB"""
    small, large = _run_trace(1000, 1), _run_trace(1000, 1000)
    print_table(["launches", "exported", "file MB", "export s", "peak MB"], [(1000, *small), (10**6, *large)])
    return large[0] == 10**6 and large[2] <= 5 and large[3] - small[3] <= 500

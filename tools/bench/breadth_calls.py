"""Runs the Python API for breadth.py. `FEATURE CASES ELEMENTS DEVICE` prints the wall and CPU seconds of the calls."""

import resource
import sys
import tempfile
import time

import bench_support  # noqa: F401  Adds the build's package to sys.path.
import torch

import kernelgate as kg

FEATURE, CASES, ELEMENTS, DEVICE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
QUICK_OPTIONS = {"device": DEVICE, "warmup": 1, "repeats": 4, "cache": "warm"}
OPTIONS = {
    "timing": {},
    "profile": {"profile": True},
    "backward": {"passes": ["forward", "backward"]},
    "isolate": {"isolate": True},
}


def run_reference(x: torch.Tensor) -> torch.Tensor:
    return x * 3


def run_candidate(x: torch.Tensor) -> torch.Tensor:
    return 3 * x


def get_cpu_seconds() -> float:
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime


def call_api(case: int, directory: str) -> None:
    inputs = [kg.random((ELEMENTS + case % 100,))]
    if FEATURE in ("gate", "stress"):
        kg.assert_correct(run_reference, run_candidate, inputs, device=DEVICE, stress=FEATURE == "stress")
        return
    if FEATURE == "convert":
        assert kg.convert(run_reference, inputs, device=DEVICE, timed=False)[1]
        return
    report = kg.compare(run_reference, run_candidate, inputs, **QUICK_OPTIONS, **OPTIONS.get(FEATURE, {}))
    assert report, report
    if FEATURE == "out":
        report.save(directory)


with tempfile.TemporaryDirectory() as scratch:
    call_api(0, scratch)
    start, cpu_start = time.perf_counter(), get_cpu_seconds()
    for index in range(CASES):
        call_api(index, scratch)
    print(time.perf_counter() - start, get_cpu_seconds() - cpu_start)

"""Runs other tools in a separate process: python timer_subprocesses.py nvbench JSON NAME... | script | ncu"""

import json
import sys
from collections.abc import Callable
from typing import Any

import timer_kernels
import torch
from bench_support import time_call
from timer_accuracy import SWEEP


def run_nvbench(report: str, *names: str) -> None:
    """Run NVBench's cold measurement with its defaults, and print the wall time of each workload."""
    import cuda.bench

    walls = {}

    def make_benchmark(name: str) -> Callable[[Any], None]:
        def run_benchmark(state: Any) -> None:
            workload = timer_kernels.TUNING[name]
            inputs = workload.make_inputs()
            with torch.cuda.stream(torch.cuda.ExternalStream(state.get_stream().addressof())):
                workload.function(*inputs)
                torch.cuda.synchronize()
                walls[name] = time_call(state.exec, lambda _: workload.function(*inputs), batched=False)[1]

        return run_benchmark

    for name in names:
        cuda.bench.register(make_benchmark(name)).set_name(name)
    cuda.bench.run_all_benchmarks(["nvbench", "--json", report])
    print("\n" + json.dumps(walls), flush=True)


def run_sweep_script() -> None:
    """Run the sweep with assert_close and do_bench, as a typical benchmark script does."""
    from triton.testing import do_bench

    for rows in SWEEP["rows"]:
        for cols in SWEEP["cols"]:
            a, b = torch.randn(2, rows, cols, device="cuda")
            torch.testing.assert_close(timer_kernels.launch_add(a, b), a + b)
            print(do_bench(lambda a=a, b=b: a + b) / do_bench(lambda a=a, b=b: timer_kernels.launch_add(a, b)))


def run_profiled_kernels() -> None:
    """Call each profiled kernel once with the profiler enabled, after one warm-up call."""
    for workload in timer_kernels.PROFILED.values():
        inputs = workload.make_inputs()
        workload.function(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            workload.function(*inputs)
            torch.cuda.synchronize()


if __name__ == "__main__":
    {"nvbench": run_nvbench, "script": run_sweep_script, "ncu": run_profiled_kernels}[sys.argv[1]](*sys.argv[2:])

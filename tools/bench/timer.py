#!/usr/bin/env python3
"""Measures the timer and the profiler on a GPU, compared with do_bench, NVBench and Nsight Compute.

python tools/bench/timer.py [steps] [peers] [held-out] [nvbench] [spin] [agree] [pairing] [sweep] [deep] [trace]
"""

import argparse
import pkgutil
import sys
import time
import traceback
from pathlib import Path

from bench_support import BUILD

PARTS = {
    "steps": "timer_peers:measure_timer_steps",
    "peers": "timer_peers:compare_tuning_kernels",
    "held-out": "timer_peers:compare_held_out_kernels",
    "nvbench": "timer_peers:compare_with_nvbench",
    "spin": "timer_accuracy:measure_spin_accuracy",
    "agree": "timer_accuracy:compare_front_ends",
    "pairing": "timer_accuracy:measure_interval_coverage",
    "sweep": "timer_accuracy:measure_sweep",
    "deep": "timer_profiles:compare_with_ncu",
    "trace": "timer_profiles:measure_long_trace",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not Path(BUILD, "lib", "libtimer_suite.so").exists():
        parser.error(f"{BUILD} has no timer_suite: these benchmarks need a build with CUDA")

    missed = []
    for part in parts:
        function = pkgutil.resolve_name(PARTS[part])
        print(f"\n## {part}: {function.__doc__}", flush=True)
        start = time.perf_counter()
        try:
            met = function()
        except Exception:
            traceback.print_exc(file=sys.stdout)
            met = False
        print(f"{'met' if met else 'MISSED'}, in {time.perf_counter() - start:.1f} s", flush=True)
        if not met:
            missed.append(part)
    if missed:
        print(f"\nmissed: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

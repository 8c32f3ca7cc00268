#!/usr/bin/env python3
"""Measures the gate: its accuracy on the model-labelled corpus, its cost, and its recovery from crashes.

python tools/bench/gate.py [corpus] [compare] [cost] [index] [sweep] [replay]
"""

import argparse
import os
import sys
import time
from pathlib import Path

from bench_support import BUILD

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("corpus", "compare", "cost", "index", "sweep", "replay")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="the default is cuda, if there is one")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", metavar="REGEX", help="corpus kernels to run; native ones start 'native'")
    parser.add_argument("--budget", type=float, default=3600, metavar="SECONDS", help="then count the finished kernels")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    directories = [str(BUILD / "python"), str(ROOT / "tests")]
    sys.path[:0] = directories
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*directories, os.environ.get("PYTHONPATH")]))
    # Detect the GPU without initializing CUDA, so that this process can still fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import gate_compare
    import gate_corpus
    import gate_limits
    import torch

    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    limit_checks = {
        "cost": gate_limits.measure_cost,
        "index": gate_limits.check_index_overflow,
        "sweep": gate_limits.check_crash_sweep,
        "replay": gate_limits.check_sanitizer_replay,
    }
    met = True
    for part in (part for part in PARTS if part in (options.parts or PARTS)):
        print(f"\n== {part}, on {device}", flush=True)
        start = time.perf_counter()
        if part == "corpus":
            met &= gate_corpus.report_accuracy(BUILD, device, options.seeds, options.jobs, options.only, options.budget)
        elif part == "compare":
            met &= gate_compare.report_comparison_speed(BUILD, device)
        else:
            met &= limit_checks[part](BUILD, device)
        print(f"({time.perf_counter() - start:.1f} s)", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

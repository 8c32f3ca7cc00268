#!/usr/bin/env python3
"""Measures the share of mechanical mutants of real kernels that the default gate rejects.

python tools/bench/mutation.py --cache DIRECTORY [--set tuning] [--only REGEX]

The first run labels the mutants with a slow oracle. Delete the cache after changing the oracle, the mutation operators
or a kernel's reference. Improve the gate only against the tuning set, so that the held-out set stays an unbiased test.
"""

import argparse
import math
import os
import re
import sys
import time
from pathlib import Path

SETS = ("tuning", "held-out")
SPLIT_SEED = 0
# Triton and CUDA kernels are slow to interpret or compile, so their --mutants and --oracle-seeds are divided by this.
POINTER_KERNEL_DIVISOR = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True, metavar="DIRECTORY", help="of the oracle's labels")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--set", choices=SETS, help="the default is both")
    parser.add_argument("--only", default="", metavar="REGEX", help="the names of the kernels to run")
    parser.add_argument("--seed", type=int, default=200, help="the gate's seed")
    parser.add_argument("--mutants", type=int, default=64, help="the maximum for each kernel")
    parser.add_argument("--oracle-seeds", type=int, default=3, help="for each distribution of each input")
    parser.add_argument("--equivalent", action="store_true", help="also run the gate on the equivalent mutants")
    parser.add_argument("--list-held-out", action="store_true", help="also list the survivors of the held-out set")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    if options.device == "cpu":
        # Triton and torch read these variables when they are imported.
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    import mutation_report as report
    from mutation_gate import judge_kernel
    from mutation_labels import Workload, load_labels, load_mutable_kernels
    from real_kernels import hash_values

    results: dict[str, list[report.KernelResult]] = {name: [] for name in SETS}
    oracle_time = gate_time = 0.0
    for name, kernel in load_mutable_kernels(options.device).items():
        # The passes of one op share source code, so they are in the same set.
        set_name = SETS[hash_values(SPLIT_SEED, name.split("/")[:2]) % 2]
        if options.set in (None, set_name) and re.search(options.only, name):
            divisor = POINTER_KERNEL_DIVISOR if kernel.uses_pointers else 1
            workload = Workload(name, options.device, math.ceil(options.oracle_seeds / divisor))
            start = time.monotonic()
            labels = load_labels(workload, math.ceil(options.mutants / divisor), options.cache)
            labelled = time.monotonic()
            results[set_name].append(judge_kernel(workload, labels, options.seed, options.equivalent))
            times = labelled - start, time.monotonic() - labelled
            oracle_time, gate_time = oracle_time + times[0], gate_time + times[1]
            print(f"{name}: oracle {times[0]:.1f} s, gate {times[1]:.1f} s", file=sys.stderr, flush=True)

    for set_name, own in results.items():
        if own:
            print(f"\n== {set_name} set, on {options.device}")
            lists_mutants = set_name == "tuning" or options.list_held_out
            report.print_counts(own)
            if lists_mutants:
                report.print_survivors(own)
            if options.equivalent:
                report.print_rejected_equivalents(own, lists_mutants)
    if all(results.values()):
        print("\n== both sets")
        report.print_counts([result for own in results.values() for result in own])
    print(f"(oracle {oracle_time:.0f} s, gate {gate_time:.0f} s)")
    return 0


if __name__ == "__main__":
    sys.exit(main())

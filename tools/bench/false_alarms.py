#!/usr/bin/env python3
"""Measures the share of right kernels that the default gate rejects.

python tools/bench/false_alarms.py [--seeds N] [--only REGEX]

The kernels are those of installed packages, against independent references, and the functions of `torch._refs`, against
the ops that they mirror. That they are right is an assumption, so read each rejection's detail.
"""

import argparse
import os
import sys
import time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=200)
    parser.add_argument("--only", default="", metavar="REGEX", help="the names of the kernels to run")
    options = parser.parse_args()
    if options.device == "cpu":
        # Triton and torch read these variables when they are imported.
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    from false_alarms_runs import check_kernels, print_report

    start, seeds = time.monotonic(), range(options.first_seed, options.first_seed + options.seeds)
    print_report(check_kernels(options.device, options.only, seeds), options.device)
    print(f"({time.monotonic() - start:.0f} s)")
    return 0


if __name__ == "__main__":
    sys.exit(main())

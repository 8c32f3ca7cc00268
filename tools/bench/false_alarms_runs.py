"""Checks the right kernels of false_alarms.py on each seed, and prints the results."""

import functools
import re

from bench_support import print_table
from false_alarms_refs import make_refs_kernels
from isolated_tasks import Failure, map_isolated
from real_kernels import Kernel, load_kernels
from real_kernels_gate import REJECTIONS, Judgement, check_unmutated

TIMEOUT_S = 300
# The judgements of each kernel, by seed.
Results = dict[str, dict[int, Judgement]]


@functools.cache
def load_right_kernels(device: str) -> dict[str, Kernel]:
    kernels = [kernel for kernel in (*load_kernels(device), *make_refs_kernels(device)) if kernel.reference]
    specialized = (kernel.specialize(dtype, device) for kernel in kernels for dtype in kernel.dtypes)
    return {kernel.name: kernel for kernel in specialized}


def check_kernel(device: str, run: tuple[str, int]) -> Judgement:
    return check_unmutated(load_right_kernels(device)[run[0]], device, run[1])


def check_kernels(device: str, only: str, seeds: range) -> Results:
    results: Results = {name: {} for name in load_right_kernels(device) if re.search(only, name)}
    runs = [(name, seed) for name in results for seed in seeds]
    judgements = map_isolated(functools.partial(check_kernel, device), runs, device, TIMEOUT_S)
    for (name, seed), result in zip(runs, judgements, strict=True):
        results[name][seed] = Judgement(*result, {}) if isinstance(result, Failure) else result
    return results


def summarize_group(group: str, kernels: list[list[Judgement]], range_count: int) -> list[object]:
    rejections = [sum(run.verdict in REJECTIONS for run in runs) for runs in kernels]
    rejected_count, run_count = sum(map(bool, rejections)), sum(map(len, kernels))
    return [
        group,
        len(kernels),
        f"{rejected_count} ({rejected_count / len(kernels):.2%})",
        f"{sum(rejections)} of {run_count} ({sum(rejections) / run_count:.2%})",
        sum(any(run.verdict not in ("correct", *REJECTIONS) for run in runs) for runs in kernels),
        sum(any(run.declarations for run in runs) for runs in kernels),
        range_count,
    ]


def print_report(results: Results, device: str) -> None:
    for name, runs in results.items():
        if failures := [(seed, run) for seed, run in runs.items() if run.verdict != "correct"]:
            seed, run = failures[0]
            print(f"{name}: {run.verdict} on {len(failures)} of {len(runs)} seeds. Seed {seed}: {run.detail[:400]}")
        if declarations := next((run.declarations for run in runs.values() if run.declarations), None):
            print(f"{name}: needed {declarations}")
    print("\nA kernel counts once per dtype, and as rejected if it is on any seed. 'No verdict' is invalid_problem or")
    print("an error of the harness. 'Stated range' counts the kernels that have a floating-point input with a range.")
    rows, kernels = [], load_right_kernels(device)
    for group in [*dict.fromkeys(name.split("/")[0] for name in results), "all"] if results else []:
        names = [name for name in results if group in ("all", name.split("/")[0])]
        range_count = sum(any(x.range and x.dtype.is_floating_point for x in kernels[name].inputs) for name in names)
        rows.append(summarize_group(group, [list(results[name].values()) for name in names], range_count))
    print_table(["group", "kernels", "rejected", "rejected runs", "no verdict", "declaration", "stated range"], rows)

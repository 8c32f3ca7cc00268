#!/usr/bin/env python3
"""Checks, for every feature and interface, that CPU time per case and memory stay constant as cases are added.

The kernels are tiny and timed four times, so the harness dominates the cost. A command's start-up cost is its cost with
one case. `steady` needs no such estimate, because it follows the run's journal. For `history years`, one case is a run
of 100 cases. The C++ op has three kernels, of which one runs on a CPU, so each of its cases produces three rows.
"""

import argparse
import dataclasses
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench_support import print_table
from breadth_cost import Cost
from breadth_features import LINEAR_MEMORY_FEATURES, START_UP_ONLY, Bench, Measure, make_measurements

TINY_ELEMENT_COUNT = 32
# "flat" means that the cost per case grows by at most 25% per size, and the memory by at most 10% or 32 MiB.
MAX_COST_GROWTH, MAX_MEMORY_GROWTH, MEMORY_SLACK_MIB = 1.25, 1.1, 32
# The start-up cost varies between runs by about this fraction, plus one scheduler tick.
START_UP_NOISE, SCHEDULER_TICK_SECONDS = 0.15, 0.004


@dataclasses.dataclass
class Series:
    """The costs of one feature through one interface, by case count."""

    start_up: Cost = dataclasses.field(default_factory=Cost)
    by_cases: dict[int, Cost] = dataclasses.field(default_factory=dict)

    def compute_seconds_per_case(self, cases: int, allowance: float = 0) -> float:
        """Return the CPU seconds per case, without start-up. `allowance` is added to the total first."""
        return max(0, self.by_cases[cases].cpu_seconds - self.start_up.cpu_seconds + allowance) / cases

    def compute_memory_growth(self, smaller: int, larger: int) -> float:
        """Return the growth of the process tree's memory in MiB per case."""
        return (self.by_cases[larger].tree_mib - self.by_cases[smaller].tree_mib) / (larger - smaller)

    def format_verdicts(self, may_grow: bool) -> list[str]:
        """Return three table cells: the memory growth, the cost verdict and the memory verdict."""
        if len(self.by_cases) < 2:
            return ["", "one size", "one size"]
        first, (*_, before, last) = min(self.by_cases), self.by_cases
        allowance = SCHEDULER_TICK_SECONDS + START_UP_NOISE * self.start_up.cpu_seconds
        cost = (
            "flat"
            if self.compute_seconds_per_case(last) <= MAX_COST_GROWTH * self.compute_seconds_per_case(before, allowance)
            else "MISSED"
        )
        first_mib, last_mib = self.by_cases[first].tree_mib, self.by_cases[last].tree_mib
        if last_mib <= max(first_mib * MAX_MEMORY_GROWTH, first_mib + MEMORY_SLACK_MIB):
            memory = "flat"
        elif may_grow and first == before:
            memory = "grows"
        else:
            is_linear = may_grow and self.compute_memory_growth(
                before, last
            ) <= MAX_COST_GROWTH * self.compute_memory_growth(first, before)
            memory = "linear" if is_linear else "MISSED"
        return [f"{self.compute_memory_growth(before, last) * 1024:.1f}", cost, memory]


def measure_series(measure: Measure, options: argparse.Namespace, save: Callable[[int, Cost], None]) -> Series:
    def measure_min_cost(cases: int) -> Cost:
        cost = min((measure(cases) for _ in range(options.repeats)), key=lambda cost: cost.cpu_seconds)
        save(cases, cost)
        return cost

    series, expected_per_case = Series(), 0.0
    for cases in options.cases:
        if cases * expected_per_case > options.longest:
            break
        series.by_cases[cases] = cost = measure_min_cost(cases)
        if cost.has_start_up and not series.start_up.seconds:
            series.start_up = measure_min_cost(1)
        # Extrapolate only from a measurement that start-up noise does not dominate.
        is_reliable = not cost.has_start_up or cost.cpu_seconds > 2 * series.start_up.cpu_seconds
        expected_per_case = (
            max(series.compute_seconds_per_case(cases), 0 if cost.has_start_up else cost.seconds / cases) * is_reliable
        )
    return series


def format_cells(series: Series, cases: int) -> str:
    if cases not in series.by_cases:
        return "too long"
    cost = series.by_cases[cases]
    ms_per_case = series.compute_seconds_per_case(cases) * 1e3
    return f"{cost.seconds:.2f} {ms_per_case:7.3f} {cost.tree_mib:5.0f} {cost.root_mib:4.0f}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="REGEX", help="of 'feature/interface'; the default is all")
    parser.add_argument("--list", action="store_true", help="print those names, and run nothing")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cases", type=int, nargs="+", default=[100, 1000, 10_000], help="up to 100, or hundreds")
    parser.add_argument("--large", type=int, metavar="ELEMENTS", help="in place of tiny cases, one of this size")
    parser.add_argument("--repeats", type=int, default=1, help="of each measurement; the least CPU time counts")
    parser.add_argument(
        "--longest", type=float, default=60, metavar="SECONDS", help="skip a size expected to take more"
    )
    parser.add_argument("--no-sandbox", action="store_true", help="for the service")
    parser.add_argument("--out", type=Path, metavar="DIR", help="add each measurement to DIR/breadth.jsonl")
    options = parser.parse_args()
    options.cases = [1] if options.large else sorted(set(options.cases))
    if any(cases < 1 or (cases > 100 and cases % 100) for cases in options.cases):
        parser.error("--cases: expected 1 to 100, or whole hundreds")
    return options


def main() -> int:
    options = parse_options()
    # Idle threads that spin would count as the harness's time.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if options.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    single_case_rows, table, failed = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(scratch, "bench"), options.device, options.large or TINY_ELEMENT_COUNT, not options.no_sandbox
        )
        measurements = {
            f"{feature}/{interface}": measure
            for feature, interfaces in make_measurements(bench).items()
            for interface, measure in interfaces.items()
        }
        chosen = [name for name in measurements if re.search("|".join(options.only), name)]
        if options.cases[0] < 100:
            chosen = [name for name in chosen if not name.startswith("steady")]
        if options.list or not chosen:
            print(*(chosen or ["nothing matches; these are the names:", *measurements]), sep="\n")
            return 0 if chosen else 2

        def save_measurement(cases: int, cost: Cost) -> None:
            print(f"{name}, {cases}: {cost.seconds:.2f} s", file=sys.stderr, flush=True)
            with open(options.out / "breadth.jsonl" if options.out else os.devnull, "a") as file:
                fields = {"name": name, "device": options.device, "elements": bench.elements, "cases": cases}
                print(json.dumps(fields | dataclasses.asdict(cost)), file=file)

        with bench.exit_stack:
            for name in chosen:
                try:
                    if options.large or name.startswith(START_UP_ONLY):
                        save_measurement(1, cost := measurements[name](1))
                        single_case_rows.append(
                            [name, f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", round(cost.tree_mib)]
                        )
                        continue
                    series = measure_series(measurements[name], options, save_measurement)
                except RuntimeError as error:
                    print(f"{name} FAILED: {error}", flush=True)
                    failed.append(name)
                    continue
                cells = [format_cells(series, cases) for cases in options.cases]
                table.append(
                    [
                        name,
                        f"{series.start_up.cpu_seconds:.2f}",
                        *cells,
                        *series.format_verdicts(name.startswith(LINEAR_MEMORY_FEATURES)),
                    ]
                )

    if single_case_rows:
        print_table([f"one case of {bench.elements:,} elements", "seconds", "CPU seconds", "MiB"], single_case_rows)
    if table:
        print("Each size: seconds, CPU ms a case without the start-up, MiB of all processes, MiB of the first.")
        print(f"Targets: a case costs at most {MAX_COST_GROWTH}× what it did at the size before;", end=" ")
        print(f"memory grows by at most {MAX_MEMORY_GROWTH - 1:.0%} or {MEMORY_SLACK_MIB} MiB,")
        print(f"or linearly for: {', '.join(LINEAR_MEMORY_FEATURES)}.")
        sizes = [f"{cases:,} cases" for cases in options.cases]
        print_table(["", "start-up", *sizes, "KiB a case", "cost", "memory"], table)
    return 1 if failed or any("MISSED" in row for row in table) else 0


if __name__ == "__main__":
    sys.exit(main())

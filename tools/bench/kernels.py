#!/usr/bin/env python3
"""Compares the shipped kernels with the device's copy bandwidth and with PyTorch, using kernelgate's timer.

  bandwidth  each kernel on 256 MiB of traffic, compared with a device copy and eager. Row kernels run at many widths
  shapes     each kernel on 30 shapes drawn from the seed, compared with eager, and on a sample with torch.compile

torch.compile takes seconds per op, shape and dtype, so only --compiled of each op's 90 cases use it. Together, the ops'
samples cover every shape. They are compiled in parallel into a shared cache, then autotuned and timed sequentially.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from bench_support import BUILD, print_table, time_call

# The number of rows × cols tensors that each op reads and writes.
ELEMENTWISE = dict.fromkeys(["relu", "gelu", "silu", "sigmoid", "tanh", "abs"], 2)
ELEMENTWISE |= dict.fromkeys(["add", "mul", "add_relu", "silu_mul"], 3)
ROWWISE = {"softmax": 2, "row_sum": 1, "rms_norm": 2, "add_rms_norm": 4, "layer_norm": 2}
TENSOR_COUNTS = ELEMENTWISE | ROWWISE
ITEMSIZE = {"float32": 4, "float16": 2, "bfloat16": 2}
WIDTHS = [128, 131, 256, 301, 512, 1001, 1024, 2048, 4096, 8192, 12289, 16384, 20000, 25001, 32768]

Row = dict[str, Any]


class Case(NamedTuple):
    op: str
    dtype: str
    rows: int
    cols: int

    @classmethod
    def parse_row(cls, row: Row) -> "Case":
        return cls(row["op"], row["dtype"], row["axes"]["rows"], row["axes"]["cols"])

    def __str__(self) -> str:
        return f"{self.op} {self.dtype} {self.rows}×{self.cols}"


def run_cases(directory: Path, device: str, cases: Iterable[Case], *flags: str, **settings: Any) -> list[Row]:
    """Run `kernelgate run --out directory` on `cases`, and return its rows."""
    ops: dict[str, Any] = {}
    for op, dtype, rows, cols in cases:
        ops.setdefault(op, {"workloads": [], **settings})["workloads"].append(
            {"dtype": dtype, "rows": rows, "cols": cols}
        )
    directory.mkdir(parents=True, exist_ok=True)
    config, results = directory / "config.yaml", directory / "results.json"
    config.write_text(json.dumps({"device": device, "ops": ops}))
    results.unlink(missing_ok=True)
    command = [str(word) for word in (BUILD / "bin" / "kernelgate", "run", config, "--out", directory, *flags)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not results.exists():
        raise RuntimeError(f"kernelgate exited with {done.returncode}:\n{done.stderr[-2000:]}")
    found: list[Row] = json.loads(results.read_text())["rows"]
    return found


def select_timed_rows(rows: Iterable[Row], kernel: str = "vectorized") -> dict[Case, Row]:
    """Return the rows of `kernel` that have a speedup, and print the verdicts of its other rows."""
    found = {}
    for row in (row for row in rows if row["kernel"] == kernel):
        if row["speedup"]:
            found[Case.parse_row(row)] = row
        else:
            print(f"{kernel} on {Case.parse_row(row)} is {row['verdict']}: {row['detail'][:200]}")
    return found


def report_target(claim: str, figures: dict[Case, float], target: float | None) -> bool:
    """Print the lowest figures, and return whether all reach `target`. None means no target on this device."""
    if not figures:
        return True
    ranked = sorted(figures, key=figures.__getitem__)
    below = [case for case in ranked if target and figures[case] < target]
    verdict = f"target {target}, {len(below)} below it: {'MISSED' if below else 'met'}" if target else "no target here"
    print(f"\n{claim}, {len(ranked)} cases, median {figures[ranked[len(ranked) // 2]]:.3f}; {verdict}")
    for case in below[:25] or ranked[:3]:
        print(f"  {figures[case]:.3f}  {case}")
    return not below


def measure_copy_bandwidth(device: str, traffic: int) -> float:
    import torch

    import kernelgate as kg

    row = kg.time(torch.clone, [kg.random(traffic // 8, torch.float32)], device=device)
    assert row.time_us, row.detail
    return traffic / row.time_us / 1e3


def measure_bandwidth(options: argparse.Namespace) -> bool:
    on_gpu = options.device != "cpu"
    traffic = 2**28 if on_gpu else 2**22
    cases = [
        Case(op, dtype, math.ceil(traffic / (TENSOR_COUNTS[op] * itemsize * cols)), cols)
        for op in options.ops
        for dtype, itemsize in ITEMSIZE.items()
        for cols in (WIDTHS if op in ROWWISE else [4096])
    ]
    rows = select_timed_rows(run_cases(options.out / "bandwidth", options.device, cases))
    copy = measure_copy_bandwidth(options.device, traffic)
    (options.out / "bandwidth" / "copy.json").write_text(json.dumps({"gb_per_s": copy}))
    shares = {case: row["gb_per_s"] / copy for case, row in rows.items()}
    speedups = {case: row["speedup"]["value"] for case, row in rows.items()}

    print(f"A copy moves {copy:.0f} GB/s. Shares of that at each width, and the speedup over eager at 4096:\n")
    table: dict[tuple[str, str], dict[object, str]] = {}
    for case, share in shares.items():
        cells = table.setdefault((case.op, case.dtype), {})
        cells[case.cols] = f"{share:.2f}"
        if case.cols == 4096:
            cells["speedup"] = f"{speedups[case]:.2f}×"
    columns = [*WIDTHS, "speedup"]
    print_table(
        ["op", "dtype", *map(str, columns)],
        [[*key, *(cells.get(column, "") for column in columns)] for key, cells in table.items()],
    )

    softmax = {c: v for c, v in speedups.items() if (c.op, c.dtype, c.cols) == ("softmax", "bfloat16", 4096)}
    claims = [
        ("elementwise, share of a copy", {c: v for c, v in shares.items() if c.op in ELEMENTWISE}, 0.95),
        ("row kernels, share of a copy", {c: v for c, v in shares.items() if c.op in ROWWISE}, 0.9),
        ("bfloat16 softmax, over eager", softmax, 2.0),
        ("fused pairs, over eager", {c: v for c, v in speedups.items() if c.op in ("add_relu", "silu_mul")}, 1.6),
    ]
    met = [report_target(claim, figures, target if on_gpu else None) for claim, figures, target in claims]
    return all(met) and len(rows) == len(cases)


def draw_shapes(seed: int, max_elements: int) -> list[tuple[int, int]]:
    """Six tiny shapes, four very narrow, four very wide, and sixteen others, of which half have an odd width."""
    generator = random.Random(seed)

    def draw_log_uniform(low: float, high: float) -> int:
        return int(math.exp(generator.uniform(math.log(low), math.log(high + 1))))

    def draw_shape_with_width(cols: int, min_elements: int) -> tuple[int, int]:
        return max(draw_log_uniform(min_elements, max_elements) // cols, 1), cols

    kinds: list[tuple[int, Callable[[], tuple[int, int]]]] = [
        (6, lambda: (draw_log_uniform(1, 16), draw_log_uniform(1, 64))),
        (4, lambda: draw_shape_with_width(generator.randint(1, 7), max_elements // 8)),
        (4, lambda: draw_shape_with_width(draw_log_uniform(max_elements / 16, max_elements), max_elements // 4)),
        (8, lambda: draw_shape_with_width(draw_log_uniform(8, 32768) | 1, 2**14)),
        (8, lambda: draw_shape_with_width(draw_log_uniform(1, 4096) * 8, 2**14)),
    ]
    shapes: list[tuple[int, int]] = []
    for count, draw in kinds:
        target_count = len(shapes) + count
        while len(shapes) < target_count:
            if (shape := draw()) not in shapes:
                shapes.append(shape)
    return shapes


def compare_with_compile(options: argparse.Namespace, sample: Sequence[Case]) -> tuple[dict[Case, float], bool]:
    """Return the speedups over torch.compile, and whether both kernels were timed on every case."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/cache", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        jobs = min(len(os.sched_getaffinity(0)), len(sample))

        def compile_partition(job: int) -> None:
            flags = ("--checks", "correctness")
            run_cases(Path(scratch, str(job)), options.device, sample[job::jobs], *flags, runtimes="compile")

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(compile_partition, range(jobs)))
        # Delete Inductor's autotuning results, which were measured while the processes shared the device.
        for choice in Path(scratch).rglob("*.best_config"):
            choice.unlink()
        rows = run_cases(options.out / "compile", options.device, sample, runtimes="compile")
    shipped_rows, compile_rows = select_timed_rows(rows), select_timed_rows(rows, "compile")
    both = shipped_rows.keys() & compile_rows.keys()
    return {case: compile_rows[case]["time_us"] / shipped_rows[case]["time_us"] for case in both}, len(both) == len(
        sample
    )


def measure_shapes(options: argparse.Namespace) -> bool:
    on_gpu = options.device != "cpu"
    drawn = draw_shapes(options.seed, 2**24 if on_gpu else 2**21)
    print(" ".join(f"{rows}×{cols}" for rows, cols in drawn), end="\n\n", flush=True)
    cases = [Case(op, dtype, *shape) for op in options.ops for dtype in ITEMSIZE for shape in drawn]
    rows = select_timed_rows(run_cases(options.out / "shapes", options.device, cases))
    speedups = {case: row["speedup"]["value"] for case, row in rows.items()}

    def format_min_speedup(op: str, dtype: str) -> str:
        return f"{min((v for c, v in speedups.items() if (c.op, c.dtype) == (op, dtype)), default=math.nan):.2f}"

    print_table(
        ["least speedup", *ITEMSIZE],
        [[op, *(format_min_speedup(op, dtype) for dtype in ITEMSIZE)] for op in options.ops],
    )
    met = report_target("over eager", speedups, 0.95 if on_gpu else 0.9) and len(rows) == len(cases)

    if count := (6 if on_gpu else 0) if options.compiled is None else options.compiled:
        # A stride of 7 visits all 30 shapes and interleaves their kinds. The dtype rotates after each cycle.
        sample = [
            Case(op, list(ITEMSIZE)[(step + step // 30) % 3], *drawn[step * 7 % 30])
            for index, op in enumerate(options.ops)
            for step in range(index * count, (index + 1) * count)
        ]
        ratios, complete = compare_with_compile(options, sample)
        met &= report_target("over torch.compile", ratios, 0.95 if on_gpu else None) and complete
    return met


def main() -> int:
    parts = {"bandwidth": measure_bandwidth, "shapes": measure_shapes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", choices=parts, help="the default is both")
    parser.add_argument("--seed", type=int, required=True, help="for the shapes; use one that was not used for tuning")
    parser.add_argument("--device", default="cuda", help="on the CPU, sizes are smaller and only eager sets a target")
    parser.add_argument("--ops", nargs="+", choices=TENSOR_COUNTS, default=list(TENSOR_COUNTS), metavar="OP")
    parser.add_argument("--compiled", type=int, choices=range(91), metavar="0..90", help="6 on a GPU, 0 on the CPU")
    parser.add_argument("--out", type=Path, help="a directory for each run's config and results")
    options = parser.parse_args()

    all_met = True
    with tempfile.TemporaryDirectory() as scratch:
        options.out = options.out or Path(scratch)
        for name in [options.part] if options.part else parts:
            print(f"\n## {name}\n", flush=True)
            met, seconds = time_call(parts[name], options)
            print(f"\n{name}: {'met' if met else 'MISSED'}, in {seconds:.0f} s", flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

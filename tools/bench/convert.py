#!/usr/bin/env python3
"""Checks the correctness and speed of converted kernels, and compares conversion time with torch.compile's.

  ops    each op in each dtype, with stress, and its float32 error on N(0, 1)
  speed  each op at one large size, compared with a copy, eager and torch.compile, from empty compiler caches
  tune   the bandwidth of the elementwise kernels at other tile sizes

With --device cpu the kernels run in Triton's interpreter, whose times are not meaningful.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from bench_support import print_table, time_call

import kernelgate as kg

OPS: dict[str, Any] = {
    "gelu": lambda x: F.gelu(x),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": lambda x: F.relu(x),
    "silu": lambda x: F.silu(x),
    "sigmoid": lambda x: x.sigmoid(),
    "tanh": lambda x: x.tanh(),
    "abs": lambda x: x.abs(),
    "add": lambda x, y: x + y,
    "mul": lambda x, y: x * y,
    "silu_mul": lambda x, y: F.silu(x) * y,
    "add_relu": lambda x, y: F.relu(x + y),
    "softmax": lambda x: x.softmax(-1),
}
DTYPES = ["float32", "float16", "bfloat16"]


class ResultLog:
    """Rewrites convert-PART.json in `out` after each row."""

    def __init__(self, out: Path | None, part: str) -> None:
        self.file = out and out / f"convert-{part}.json"
        self.rows: list[dict[str, Any]] = []

    def append_row(self, **row: Any) -> dict[str, Any]:
        self.rows.append(row)
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_text(json.dumps(self.rows, indent=1))
        return row


def format_status(condition: object) -> str:
    return "met" if condition else "MISSED"


def make_inputs(op: str, dtype: str, shape: list[int]) -> list[Any]:
    return [kg.random(shape, dtype)] * int(OPS[op].__code__.co_argcount)


def convert_with_stress(op: str, dtype: str, options: argparse.Namespace) -> Any:
    return kg.convert(OPS[op], make_inputs(op, dtype, options.shape), device=options.device, stress=True, timed=False)[
        1
    ]


def fill_triton_cache(op: str, dtype: str, options: argparse.Namespace) -> None:
    # The limit skips the stress case of 2^31 elements, which runs later, when one process has the whole GPU.
    torch.cuda.set_per_process_memory_fraction(0.03)
    with contextlib.suppress(Exception):
        convert_with_stress(op, dtype, options)


def check_ops(options: argparse.Namespace, log: ResultLog) -> None:
    cases = list(itertools.product(options.ops, options.dtypes))
    if options.device != "cpu":
        # Stress compiles about 12 variants of each kernel, which is most of the time, so compile them in parallel.
        with ProcessPoolExecutor(min(12, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(fill_triton_cache, *zip(*cases, strict=True), itertools.repeat(options)))
    table = []
    for op, dtype in cases:
        report = convert_with_stress(op, dtype, options)
        log.append_row(op=op, dtype=dtype, report=report.to_dict())
        row = report.kernels[0].row
        untried = [entry.name for entry in row.stress if entry.verdict != "correct"]
        passed = f"{len(row.stress) - len(untried)} of {len(row.stress)}"
        kept = [kernel.name for kernel in report.kept] == [op]
        table.append([op, dtype, row.max_abs_error, row.error_ratio, passed, " ".join(untried), format_status(kept)])
    print_table(["op", "dtype", "max error", "error/bound", "stress", "not passed", "converts and passes"], table)
    print("Errors are on N(0, 1), against float64 rounded to float32.")
    print("Published for another converter, on unstated inputs: 4.5e-8 (gelu) and 2.2e-8 (silu_mul).")


def count_moved_bytes(inputs: list[Any]) -> int:
    return int((len(inputs) + 1) * torch.Size(inputs[0].shape).numel() * inputs[0].dtype.itemsize)


def measure_copy_bandwidth(dtype: str, options: argparse.Namespace) -> Any:
    inputs = [kg.random(options.shape, dtype)]
    return kg.time(torch.clone, inputs, device=options.device, bytes=count_moved_bytes(inputs)).gb_per_s


def convert_without_fallback(op: str, inputs: list[Any], device: str) -> Any:
    """Return the generated kernel even where `kg.convert` would fall back to the original function."""
    from kernelgate.conversion.api import convert_ungated

    return convert_ungated(OPS[op], [recipe.draw(device) for recipe in inputs])


def format_speed_target(row: dict[str, Any]) -> str:
    if row["op"] == "softmax":
        return f"2× eager: {format_status(row['speedup'] >= 2)}" if row["dtype"] == "bfloat16" else ""
    fused = f", 1.6× eager: {format_status(row['speedup'] >= 1.6)}" if row["op"] in ("silu_mul", "add_relu") else ""
    return f"95% of copy: {format_status(row['of copy'] >= 0.95)}{fused}"


def measure_speed(options: argparse.Namespace, log: ResultLog) -> None:
    table: list[dict[str, Any]] = []
    for dtype in options.dtypes:
        copy = measure_copy_bandwidth(dtype, options)
        for op in options.ops:
            inputs = make_inputs(op, dtype, options.shape)
            (_, conversion), converting = time_call(kg.convert, OPS[op], inputs, device=options.device)
            tensors = [recipe.draw(options.device) for recipe in inputs]
            compiled, wrapping = time_call(torch.compile, OPS[op], dynamic=False)
            _, compiling = time_call(compiled, *tensors)
            candidates = {"triton": convert_without_fallback(op, inputs, options.device), "compile": compiled}
            report = kg.compare(OPS[op], candidates, inputs, device=options.device, bytes=count_moved_bytes(inputs))
            triton_row, compile_row = report.rows
            row: dict[str, Any] = {
                "op": op,
                "dtype": dtype,
                "status": conversion.kernels[0].status if conversion else conversion.reason,
                "GB/s": triton_row.gb_per_s or 0.0,
                "of copy": (triton_row.gb_per_s or 0.0) / copy,
                "speedup": triton_row.speedup.value if triton_row.speedup else 0.0,
                "compile's": compile_row.speedup.value if compile_row.speedup else compile_row.verdict,
                "convert s": converting,
                "compile s": wrapping + compiling,
            }
            table.append(row | {"target": format_speed_target(row)})
            log.append_row(**table[-1], copy_gb_per_s=copy, rows=[entry.to_dict() for entry in report])
    print_table(list(table[0]), [list(row.values()) for row in table])
    for label, rows in (("The first op, with each tool's start-up", table[:1]), ("All ops", table)):
        converting, compiling = (sum(row[key] for row in rows) for key in ("convert s", "compile s"))
        print(
            f"{label}: converting {converting:.1f} s, compiling {compiling:.1f} s:",
            format_status(converting < compiling),
        )


def sweep_tile_sizes(options: argparse.Namespace, log: ResultLog) -> None:
    from kernelgate.conversion import kernels, launchers

    for op, dtype in itertools.product(options.ops, options.dtypes):
        inputs, copy = make_inputs(op, dtype, options.shape), measure_copy_bandwidth(dtype, options)
        shares = {}
        for launchers.WARP_COUNT, launchers.BYTES_PER_THREAD in itertools.product((4, 8), (16, 32, 64)):
            kernels._load_launcher.cache_clear()  # A launcher caches its tile sizes.
            kernel = convert_without_fallback(op, inputs, options.device)
            (row,) = kg.compare(
                OPS[op], {"triton": kernel}, inputs, device=options.device, bytes=count_moved_bytes(inputs)
            )
            shares[f"{launchers.WARP_COUNT} warps, {launchers.BYTES_PER_THREAD} B"] = (row.gb_per_s or 0.0) / copy
        log.append_row(op=op, dtype=dtype, **shares)
    print_table(list(log.rows[0]), [list(row.values()) for row in log.rows])


def main() -> None:
    parts = {"ops": check_ops, "speed": measure_speed, "tune": sweep_tile_sizes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, metavar="DIR")
    parser.add_argument("--ops", nargs="+", choices=OPS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--shape", nargs=2, type=int, help="16384 4096 for times on a GPU, else 64 96")
    options = parser.parse_args()
    options.ops = options.ops or (["tanh", "silu_mul"] if options.part == "tune" else list(OPS))
    options.shape = options.shape or ([64, 96] if options.part == "ops" or options.device == "cpu" else [16384, 4096])
    os.environ["TRITON_INTERPRET"] = str(int(options.device == "cpu"))
    with tempfile.TemporaryDirectory() as caches:
        if options.part == "speed":
            os.environ.update(TRITON_CACHE_DIR=f"{caches}/triton", TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor")
        parts[options.part](options, ResultLog(options.out, options.part))


if __name__ == "__main__":
    main()

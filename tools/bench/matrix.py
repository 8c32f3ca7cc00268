"""Runs the matrix on both example models, checks that each cell is timed or explained, and compares TensorRT's FP16
results with published ones.

python tools/bench/matrix.py --device cuda --out DIR
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import kernelgate as kg
from kernelgate._api.model_file import load_model_file

MODELS = Path(__file__).resolve().parents[2] / "examples/models"
# Published for TensorRT in FP16 on these two models.
PUBLISHED_SPEEDUPS = {"batch 1": 1.94, "batch 8": 2.18, "batch 32": 2.56}
PUBLISHED_ERRORS = {"tensorrt": "0.018 to 0.023, rejected", "eager": "0.006"}


def report_target(figure, target, is_met):
    print(f"{'met   ' if is_met else 'MISSED'}  {figure}  (target: {target})", flush=True)
    return is_met


def is_timed_or_explained(cell):
    if cell:
        return bool(cell.speedup or cell.notes)
    return cell.verdict not in ("harness_error", "invalid_problem") and bool(cell.detail)


def format_outcome(cell):
    if not cell.speedup:
        return f"{cell.verdict}: {cell.detail}".partition("\n")[0]
    return f"{cell.speedup.value:.2f}×, device {cell.time_us:.1f} µs, host {cell.host_us:.1f} µs"


def report_matrix(matrix):
    accounted = sum(map(is_timed_or_explained, matrix))
    timed = sum(bool(cell.speedup) for cell in matrix)
    failed = sum(not cell and cell.verdict != "unsupported" for cell in matrix)
    figure = f"{matrix.name}: {accounted} of {len(matrix.cells)} cells accounted for ({timed} timed, {failed} failed)"
    results = [report_target(f"{figure}, in {matrix.seconds:.0f} s", "all", accounted == len(matrix.cells))]
    for cell in matrix:
        published = PUBLISHED_SPEEDUPS.get(cell.case)
        if cell.key.is_baseline():
            print(f"        {cell.case}: eager fp32 {format_outcome(cell)}")
        elif published and (cell.runtime, cell.precision) == ("tensorrt", "fp16"):
            is_met = bool(cell.speedup and cell.speedup.value >= published)
            results.append(
                report_target(f"{cell.case}: TensorRT fp16 {format_outcome(cell)}", f"published {published}×", is_met)
            )
        elif not published and cell.precision == "fp16" and cell.runtime in PUBLISHED_ERRORS:
            error = "" if cell.max_error is None else f"error {cell.max_error:.2g}, "
            print(
                f"        {cell.runtime} fp16 {error}{format_outcome(cell)} ",
                f"(published: {PUBLISHED_ERRORS[cell.runtime]})",
            )
    return results[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, required=True, help="receives a directory of reports for each model")
    parser.add_argument("--models", nargs="+", default=["gelu_linear", "transformer_block"])
    parser.add_argument("--runtimes", nargs="+")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    complete = []
    # Empty caches make the build times those of a first run.
    with tempfile.TemporaryDirectory() as caches:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor", "TRITON_CACHE_DIR": f"{caches}/triton"}
        for name in options.models:
            file, directory = load_model_file(MODELS / f"{name}.py"), options.out / name
            directory.mkdir(parents=True, exist_ok=True)
            with (directory / "cells.txt").open("w", buffering=1) as log:
                matrix = kg.matrix(
                    file.model,
                    file.cases,
                    name=name,
                    device=options.device,
                    runtimes=options.runtimes,
                    precisions=["fp32", "tf32", "fp16", "bf16", "int8", "fp8", "nvfp4"],
                    jobs=options.jobs,
                    progress=lambda cell, log=log: print(cell, file=log),
                )
            matrix.save(directory)
            print(matrix, end="\n\n", flush=True)
            complete.append(report_matrix(matrix))
    return int(not all(complete))


if __name__ == "__main__":
    sys.exit(main())

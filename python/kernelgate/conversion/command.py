"""The `kernelgate convert` command."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._api.model_command import load_model_and_device, make_model_parser
from .._base.errors import UsageError
from .._base.text import escape_unprintable, write_file_atomically

if TYPE_CHECKING:
    from .._api.model_file import ModelFile
    from .report import ConversionReport


def _make_parser() -> argparse.ArgumentParser:
    parser = make_model_parser(
        "convert",
        "Generates Triton kernels for a model's elementwise ops and softmax, and keeps those that pass the "
        "gate and are not slower. With TRITON_INTERPRET=1 they are gated on the CPU and are not timed.",
    )
    parser.add_argument(
        "--out", type=Path, metavar="PATH", help="a directory for the source and reports, or a .py file"
    )
    parser.add_argument("--dtype", help="cast the model and its floating-point inputs first")
    parser.add_argument("--stress", action="store_true", help="also gate odd sizes, views and special values")
    parser.add_argument("--no-timing", action="store_true", help="keep every kernel that passes the gate")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    return parser


def _cast_model_file(file: ModelFile, requested_dtype: str) -> ModelFile:
    """Return `file` with its model and floating-point inputs cast to `requested_dtype`."""
    import torch

    from .. import _core
    from .._suites.recipes import Recipe
    from .._torch_support.argument_tree import flatten_arguments
    from .recognition import DTYPES

    dtype = getattr(torch, _core.normalize_dtype_name(requested_dtype))
    if dtype not in DTYPES:
        raise UsageError(f"--dtype {requested_dtype}: expected float32, float16 or bfloat16")

    def cast_leaf(leaf: Any) -> Any:
        if not leaf.dtype.is_floating_point:
            return leaf
        return dataclasses.replace(leaf, dtype=dtype) if isinstance(leaf, Recipe) else leaf.to(dtype)

    def cast_inputs(inputs: Any) -> Any:
        if callable(inputs):
            return lambda: cast_inputs(inputs())
        leaves: list[tuple[str, Any]] = []
        rebuild = flatten_arguments(inputs, "", (torch.Tensor, Recipe), leaves)
        return rebuild([cast_leaf(leaf) for _, leaf in leaves])

    model = file.model.to(dtype) if isinstance(file.model, torch.nn.Module) else file.model
    return dataclasses.replace(
        file, model=model, cases={case: cast_inputs(inputs) for case, inputs in file.cases.items()}
    )


def _prepare_source_path(output_path: Path, name: str) -> Path:
    """Return the path of the generated module for `--out`, after creating its parent directory."""
    from .literals import NameAllocator
    from .programs import FIRST_LINE

    path = (
        output_path if output_path.suffix == ".py" else output_path / f"{NameAllocator().allocate_name(name)}_triton.py"
    )
    if path.exists() and not path.read_bytes().startswith(FIRST_LINE.encode()):
        raise UsageError(f"--out: {path} was not written by this command, so it is not overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _compute_exit_code(report: ConversionReport) -> int:
    """Return 2 if nothing could be gated, 1 if a kernel or the whole model was rejected, and 0 otherwise."""
    results = [*report.kernels, *report.whole]
    verdicts = {result.row.verdict for result in results}
    if verdicts <= {"unsupported"} or verdicts & {"invalid_problem", "harness_error"}:
        return 2
    return int(any(result.status == "rejected" and result.row.verdict != "unsupported" for result in results))


def main(arguments: list[str]) -> int:
    parsed = _make_parser().parse_args(arguments)
    # These modules import torch, which `--help` must not wait for.
    from .example_runs import is_interpreter_active
    from .pipeline import convert_cases

    file, device = load_model_and_device(parsed)
    if parsed.dtype:
        file = _cast_model_file(file, parsed.dtype)
    options = {key: getattr(parsed, key) for key in ("stress", "seed", "warmup", "repeats", "method", "cache")}
    options |= {"name": file.name, "device": device}
    is_interpreter_active(device)
    source_path = parsed.out and _prepare_source_path(parsed.out, file.name)

    def print_progress(text: str) -> None:
        print(f"gating {escape_unprintable(text)}", file=sys.stderr, flush=True)

    # A file with a single list of inputs has no case name, so the report shows the input shapes instead.
    cases = {"": file.cases["inputs"]} if list(file.cases) == ["inputs"] else file.cases
    with contextlib.redirect_stdout(sys.stderr):
        _, report = convert_cases(file.model, cases, {}, not parsed.no_timing, options, print_progress)
    report_json = json.dumps(report.to_dict(), indent=2)
    print(report_json if parsed.format == "json" else report)
    if source_path and report:
        write_file_atomically(source_path, report.source)
        print(f"wrote {source_path}", file=sys.stderr)
    elif source_path and source_path.exists():
        print(f"kernelgate: {source_path} is from an earlier run and was not updated", file=sys.stderr)
    if source_path and source_path != parsed.out:
        write_file_atomically(parsed.out / "conversion.json", report_json + "\n")
        if report.results.rows:
            report.results.save(parsed.out)
    return _compute_exit_code(report)

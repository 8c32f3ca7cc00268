"""`kernelgate matrix`."""

from __future__ import annotations

import argparse
import contextlib
import sys

from .._api.model_command import load_model_and_device, make_model_parser


def _make_parser() -> argparse.ArgumentParser:
    parser = make_model_parser(
        "matrix",
        "Gates and times a float32 model on each runtime at each precision, and advises which to adopt.",
    )
    parser.add_argument(
        "--runtimes", nargs="+", metavar="NAME", help="names that `kernelgate runtimes` lists; default: all"
    )
    parser.add_argument(
        "--precisions", nargs="+", metavar="NAME", help="default: fp32 tf32 fp16 bf16 int8 fp8; also accepts nvfp4"
    )
    parser.add_argument(
        "--max-error", type=float, metavar="E", help="reject a cell whose error against eager fp32 exceeds E"
    )
    parser.add_argument("--out", metavar="DIR", help="the directory for matrix.json, matrix.html and the advised model")
    parser.add_argument("--format", choices=["table", "json", "csv", "markdown", "html"], default="table")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="parallel builds; the default depends on cores and memory"
    )
    parser.add_argument(
        "--timeout", type=float, default=600, metavar="SECONDS", help="the limit for each stage of a cell"
    )
    return parser


def _split_names(arguments: list[str] | None) -> list[str] | None:
    return None if arguments is None else " ".join(arguments).replace(",", " ").split()


def main(arguments: list[str]) -> int:
    options = _make_parser().parse_args(arguments)
    # Imported after parsing, so that `--help` does not import torch.
    from .api import MatrixInterrupted, matrix

    file, device = load_model_and_device(options)
    keywords = {key: value for key, value in vars(options).items() if key not in ("file", "format")}
    keywords |= {
        "runtimes": _split_names(options.runtimes),
        "precisions": _split_names(options.precisions),
        "name": file.name,
        "device": device,
        "progress": lambda cell: print(cell.format_progress(), file=sys.stderr, flush=True),
    }
    try:
        with contextlib.redirect_stdout(sys.stderr):  # The file's `inputs` function may print.
            results = matrix(file.model, file.cases, **keywords)
    except MatrixInterrupted as interrupted:
        print(interrupted.report.render(options.format), end="")
        raise
    print(results.render(options.format), end="")
    return results.get_exit_code()

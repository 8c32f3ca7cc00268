"""Converts a Python exception to the error kind and message from which the pipeline derives a verdict."""

from __future__ import annotations

import traceback

import torch

from .._base.errors import CompileError, ProblemError, Unsupported, UsageError, WrongResult
from .library_paths import PACKAGE_DIRECTORY

# Matched by name, because importing these modules takes seconds.
_COMPILER_ERRORS = {
    "builtins.SyntaxError",
    "torch._dynamo.exc.FailOnRecompileLimitHit",
    "torch._dynamo.exc.TorchDynamoException",
    "torch._inductor.exc.CppCompileError",
    "triton.compiler.errors.CompilationError",
    "triton.runtime.errors.OutOfResources",
    "triton.runtime.errors.PTXASError",
}
_KINDS_BY_TYPE: dict[type, str] = {
    CompileError: "compile",
    ProblemError: "problem",
    Unsupported: "unsupported",
}


def _format_headline(error: BaseException) -> str:
    # Compilers wrap the root cause in other exceptions, whose messages start with a source listing.
    error = getattr(error, "inner_exception", None) or error
    while type(error).__module__.startswith("triton.") and error.__cause__:
        error = error.__cause__
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0]}" if lines else "")


def describe_exception(error: BaseException) -> str:
    """Return a one-line summary of `error`, followed by its traceback starting at the first frame of user code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frames = frames.tb_next
    return _format_headline(error) + "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _infer_error_kind(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, (torch.OutOfMemoryError, MemoryError)):
        return "memory"
    if any(f"{base.__module__}.{base.__name__}" in _COMPILER_ERRORS for base in type(error).__mro__):
        return "compile"
    # Triton's later stages raise plain RuntimeErrors.
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    return "compile" if "triton.compiler.compiler" in modules else ""


def classify_exception(error: BaseException, otherwise: str) -> tuple[str, str, bytes]:
    """Return the kind of C++ exception to throw, the `kind` of a `WrongResult`, and the message.

    `otherwise` is the kind for an ordinary exception: "kernel", "problem" or "usage".
    """
    if isinstance(error, WrongResult):
        kind, message = "wrong", str(error)
    elif isinstance(error, UsageError):
        kind, message = "usage", str(error)
    elif type(error) in _KINDS_BY_TYPE:
        kind, message = _KINDS_BY_TYPE[type(error)], str(error)
    else:
        kind, message = _infer_error_kind(error), describe_exception(error)
    # Only a kernel can be `wrong` or have a `compile_error`.
    if not kind or (otherwise != "kernel" and kind in ("wrong", "compile", "usage")):
        kind = otherwise
    return kind, error.kind if isinstance(error, WrongResult) else "", message.encode(errors="replace")

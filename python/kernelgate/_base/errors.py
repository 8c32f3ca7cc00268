"""Exception types that the pipeline maps to verdicts and exit codes."""

from __future__ import annotations


class UsageError(ValueError):
    """The arguments, registrations or an input file are invalid. The command exits with 2 before any kernel runs."""


class ProblemError(RuntimeError):
    """The reference or the input generation failed, rather than a kernel. The verdict is `invalid_problem`."""


class CompileError(RuntimeError):
    """A kernel could not be built. The verdict is `compile_error`."""


class Unsupported(RuntimeError):
    """Raised by a kernel that does not support its case. The verdict is `unsupported`."""


class DeviceError(RuntimeError):
    """The GPU is unusable until this process ends."""


class WrongResult(RuntimeError):
    """A kernel's result has the wrong type, count or shape (`kind`), regardless of values. The verdict is `wrong`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind

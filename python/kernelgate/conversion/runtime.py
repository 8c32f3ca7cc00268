"""The `triton` runtime: eager PyTorch with converted Triton kernels. Importing this module does not import torch."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.definitions import Function
from .._base.errors import Unsupported
from ..runtimes.plugin import Built, Capabilities
from ..runtimes.precision import Precision
from ..runtimes.pytorch import FLOAT_PRECISIONS, EagerRuntime, PreparedModel

if TYPE_CHECKING:
    from ..runtimes.source import Source


def _is_interpreter_requested() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


class TritonRuntime(EagerRuntime):
    description = "eager, with the Triton kernels of `kernelgate convert`"
    capabilities = Capabilities(
        dtypes=("float32", "float16", "bfloat16"), precisions=FLOAT_PRECISIONS, packages=("triton",)
    )

    def why_unavailable(self, device: str, dtype: str | None = None, precision: Precision = "fp32") -> str:
        if reason := super().why_unavailable(device, dtype, precision):
            return reason
        if precision == "bf16" and _is_interpreter_requested():
            return "Triton's interpreter truncates to bfloat16, which doubles the error"
        return "on the CPU it needs TRITON_INTERPRET=1" if device == "cpu" and not _is_interpreter_requested() else ""

    def _transform_model(self, source: Source, prepared: PreparedModel) -> Function:
        import torch

        from .._torch_support.argument_tree import find_leaves
        from .api import convert_ungated

        with source.stage("convert"), torch.no_grad():
            converted = convert_ungated(prepared.function, source.arguments())
            if reason := converted.why_original(*source.arguments()):
                raise Unsupported(reason)
            converted(*source.arguments())

        def call_converted(*arguments: Any) -> Any:
            # With gradients, the module would run the original ops, and they would be reported as this runtime.
            for argument in arguments:
                leaves = [("", argument)] if type(argument) is torch.Tensor else find_leaves(argument, "", torch.Tensor)
                if torch.is_grad_enabled() and any(tensor.requires_grad for _, tensor in leaves):
                    raise Unsupported("the build does not support inputs that require gradients")
            with torch.no_grad():
                return converted.forward(*arguments)

        return call_converted

    def _write_kernels(self, source: Source, load_exported: Callable[[], Function], directory: Path) -> None:
        from ..runtimes.stages import suppress_output
        from .api import convert

        with source.stage("convert"), suppress_output():
            _, report = convert(load_exported(), source.tensors(), timed=False)
            if not report:
                raise RuntimeError(report.reason)
        (directory / "kernels.py").write_text(report.source, encoding="utf-8")

    def build(self, source: Source, precision: Precision) -> Built:
        built = super().build(source, precision)
        if _is_interpreter_requested():
            built.timed, built.notes = False, ["in Triton's interpreter: gated, not timed"]
        return built

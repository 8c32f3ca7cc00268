"""The runtimes that stay in PyTorch: eager and `torch.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._base.definitions import Function
from .._base.errors import Unsupported
from .plugin import Built, Capabilities, Runtime
from .precision import HALF_DTYPES, QUANTIZED_PRECISIONS, Fallback, Precision, Scheme

if TYPE_CHECKING:
    import torch

    from .source import Source

FLOAT_PRECISIONS: tuple[Precision, ...] = ("fp32", "tf32", "fp16", "bf16")


class PreparedModel(NamedTuple):
    """The source converted to a precision, in a form that eager PyTorch runs."""

    function: Function
    make_flat_module: Callable[[], torch.nn.Module]
    size_bytes: int
    fallbacks: list[Fallback]
    scheme: Scheme | None = None


def _prepare_model(source: Source, precision: Precision) -> PreparedModel:
    import torch

    from .fallbacks import find_fallbacks, record_torch_ops
    from .scaled_matmul import quantize_linear_layers

    if precision in QUANTIZED_PRECISIONS:
        # On a GPU, float32 attention would cost more time than the 8-bit matrix products save.
        rest_dtype = torch.bfloat16 if source.device.type == "cuda" else torch.float32
        graph = source.graph(rest_dtype)
        with source.stage("quantize"):
            scheme = quantize_linear_layers(graph, precision, rest_dtype)
        if not scheme.layers:
            raise Unsupported(
                "nothing to quantize: PyTorch's scaled matrix products support no linear layer of the model"
            )
        with source.stage("run"):
            fallbacks = find_fallbacks(record_torch_ops(graph, source.tensors()), precision)
        return PreparedModel(source.nested(graph), lambda: graph, source.weight_bytes(graph), fallbacks, scheme)
    if precision not in HALF_DTYPES:
        return PreparedModel(source.function, source.make_flat_module, source.weight_bytes(), [])
    dtype = getattr(torch, HALF_DTYPES[precision])
    function = source.at(dtype)
    with source.stage("run"):
        fallbacks = find_fallbacks(record_torch_ops(function, source.arguments()), precision)
    return PreparedModel(function, lambda: source.make_flat_module(dtype), source.weight_bytes(function), fallbacks)


class EagerRuntime(Runtime):
    description = "PyTorch, one op at a time"
    capabilities = Capabilities(precisions=(*FLOAT_PRECISIONS, "int8", "fp8"))

    def _transform_model(self, source: Source, prepared: PreparedModel) -> Function:
        """Return the function to gate. Overrides must finish all first-call work, such as compilation, here."""
        return prepared.function

    def _write_kernels(self, source: Source, load_exported: Callable[[], Function], directory: Path) -> None:
        """Write the files that the saved model needs in addition to the exported graph."""

    def build(self, source: Source, precision: Precision) -> Built:
        from .python_backend import save_python_model
        from .tf32 import wrap_with_tf32

        prepared = _prepare_model(source, precision)
        apply_precision = wrap_with_tf32 if precision == "tf32" else lambda function: function
        function = apply_precision(apply_precision(self._transform_model)(source, prepared))
        save_model = functools.partial(
            save_python_model, source, prepared.make_flat_module, self.name, precision == "tf32", self._write_kernels
        )
        return Built(function, prepared.size_bytes, 0, prepared.fallbacks, prepared.scheme, save=save_model)


class CompileRuntime(EagerRuntime):
    description = "torch.compile, with Inductor"

    def _transform_model(self, source: Source, prepared: PreparedModel) -> Function:
        import torch

        from .._torch_support.dynamo import DYNAMO_SETTINGS

        with source.stage("compile"):
            compiled = torch.compile(
                prepared.make_flat_module() if prepared.scheme else prepared.function, dynamic=False
            )
            function = source.nested(compiled) if prepared.scheme else compiled
            with torch._dynamo.config.patch(DYNAMO_SETTINGS):
                function(*source.arguments())
        return function

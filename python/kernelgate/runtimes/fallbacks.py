"""Finds the ops of a build that do not run in the requested precision."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.module_tracker import ModuleTracker

from .._base.definitions import Function
from .._base.text import format_dtype
from .precision import HALF_DTYPES, QUANTIZED_PRECISIONS, Fallback, Precision

# These patterns match both ATen and ONNX operator names.
_MATMUL_OPS = re.compile(r"mm$|matmul|conv|attention|einsum|^linear$|mv$", re.IGNORECASE)
_DATA_MOVEMENT_OPS = re.compile(
    r"quantizelinear|^(_to_)?copy|^clone|^cast|^_?unsafe_view|^(constant|identity|memcpy|reshape|transpose|slice|split"
    r"|squeeze|unsqueeze|flatten|expand|concat|gather|shape|reorder)",
    re.IGNORECASE,
)
_FLOAT_DTYPES = ("float64", "float32", "bfloat16", "float16")
_OPERAND_DTYPE_PREFIXES = {"int8": ("int8", "uint8"), "fp8": ("float8",), "nvfp4": ("float4",)}


class ExecutedOp(NamedTuple):
    """One operator, as a runtime executes it."""

    name: str
    op: str
    dtypes: Sequence[str]  # The operand dtypes, with torch's names.


def is_quantized_matmul(executed_op: ExecutedOp, precision: Precision) -> bool:
    return bool(_MATMUL_OPS.search(executed_op.op)) and any(
        dtype.startswith(_OPERAND_DTYPE_PREFIXES[precision]) for dtype in executed_op.dtypes
    )


def find_fallbacks(executed_ops: Iterable[ExecutedOp], precision: Precision) -> list[Fallback]:
    """Return the ops that compute in a wider dtype than `precision`.

    At 16 bits, every arithmetic op counts. At 8 and 4 bits, only matrix products and convolutions are quantized, so
    only they count.
    """
    fallbacks = []
    for executed_op in executed_ops:
        name, op, dtypes = executed_op
        float_dtypes = [dtype for dtype in dtypes if dtype in _FLOAT_DTYPES]
        if not float_dtypes or _DATA_MOVEMENT_OPS.search(op):
            continue
        if precision in QUANTIZED_PRECISIONS:
            if _MATMUL_OPS.search(op) and not is_quantized_matmul(executed_op, precision):
                fallbacks.append(Fallback(name, float_dtypes[0]))
        elif precision in HALF_DTYPES and HALF_DTYPES[precision] not in float_dtypes:
            fallbacks.append(Fallback(name, float_dtypes[0]))
    return fallbacks


class _OpRecorder(TorchDispatchMode):
    def __init__(self, modules: ModuleTracker) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.modules = modules
        self.executed_ops: list[ExecutedOp] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            op = func.overloadpacket.__name__
            path = max(self.modules.parents - {"Global"}, key=len, default="").partition(".")[2]
            path = re.sub(r"^(model(\.|$))+", "", path)
            tensors = [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            self.executed_ops.append(
                ExecutedOp(f"{path} ({op})" if path else op, op, [format_dtype(t.dtype) for t in tensors])
            )
        return func(*args, **(kwargs or {}))


def record_torch_ops(function: Function, arguments: Sequence[Any]) -> list[ExecutedOp]:
    """Call `function` once in eager mode, and return the ATen ops that it ran, except for views."""
    with torch.no_grad(), ModuleTracker() as modules, _OpRecorder(modules) as recorder:
        function(*arguments)
    executed_ops: list[ExecutedOp] = recorder.executed_ops
    return executed_ops

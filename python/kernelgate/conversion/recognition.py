"""Recognizes a torch call by the ATen ops that it dispatched, whether it was a function, a method or an operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._base.text import format_dtype
from .expressions import get_expression
from .graph import Layout, Operation, Variable

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# Allowed as operands, but not as results.
_MASK_DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_NO_KERNEL = "not among the ops that are converted"


class AtenCall(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The op name without the underscores of in-place and private variants, or "" outside the aten namespace."""
        return str(self.op.overloadpacket.__name__).strip("_") if self.op.namespace == "aten" else ""

    def get_written_tensors(self) -> list[torch.Tensor]:
        tensors: list[Any] = []
        for index, argument in enumerate(self.op._schema.arguments):
            # The schema of batch norm does not declare that it writes the running statistics.
            if argument.is_write or argument.name in ("running_mean", "running_var"):
                value = self.args[index] if index < len(self.args) else self.kwargs.get(argument.name)
                tensors += value if isinstance(value, (list, tuple)) else [value]
        return [tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]

    def depends_on_values(self) -> bool:
        """Return whether the result's shape, or a returned Python value, depends on a tensor's values."""
        if self.name == "index":
            return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in self.args[1])
        return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(self.op.tags))

    def is_nondeterministic(self) -> bool:
        """Return whether two calls with equal arguments may produce different values."""
        return torch.Tag.nondeterministic_seeded in self.op.tags or "empty" in self.name or not self.name


def _normalize_call(call: AtenCall) -> tuple[str, tuple[Any, ...], Any]:
    """Return the expression name, the operands, and the `alpha` factor of the second operand."""
    name, args = call.name, call.args
    if name in ("add", "sub", "rsub"):
        alpha = call.kwargs.get("alpha", args[2] if len(args) > 2 else 1)  # It is positional in the Scalar overloads.
        return ("sub", args[1::-1], alpha) if name == "rsub" else (name, args[:2], alpha)
    if name == "pow":
        return {2: "square", 3: "cube"}.get(args[1], ""), args[:1], 1
    if name == "softmax":
        return name, args[:1], 1
    if call.kwargs.get("rounding_mode"):
        return "", args, 1
    return "gelu_tanh" if call.kwargs.get("approximate") == "tanh" else name, args, 1


def _find_unsupported_reason(call: AtenCall, tensors: list[torch.Tensor], result: torch.Tensor) -> str:
    if "out" in call.kwargs:
        return "it writes to out="
    operand_dtypes = DTYPES if call.name == "softmax" else (*DTYPES, *_MASK_DTYPES)
    if unsupported_dtypes := [t.dtype for t in tensors if t.dtype not in operand_dtypes] + [result.dtype] * (
        result.dtype not in DTYPES
    ):
        return f"it has an operand or result of unsupported dtype {format_dtype(unsupported_dtypes[0])}"
    if len({tensor.device for tensor in tensors}) != 1 or result.device.type not in ("cpu", "cuda"):
        return "its tensors are not all on one GPU"
    if result.numel() == 0:
        return "its result is empty"
    if call.name == "softmax" and result.dtype not in (tensors[0].dtype, torch.float32):
        return "its dtype= argument rounds its input to 16 bits"
    if call.name == "softmax" and (result.dim() == 0 or call.args[1] % result.dim() != result.dim() - 1):
        return "it is not over the last dimension"
    return ""


def recognize_operation(
    calls: list[AtenCall], result: Any, find_variable: Callable[[Any], Variable | None]
) -> Operation | str:
    """Return the `Operation`, with `result` still unset, or the reason why the call is not converted."""
    if [call.name for call in calls] == ["to_copy", "softmax"]:  # `softmax(..., dtype=...)`
        calls = [calls[1]._replace(args=(calls[0].args[0], *calls[1].args[1:]))]
    if len(calls) != 1 or not isinstance(result, torch.Tensor):
        return _NO_KERNEL
    name, arguments, alpha = _normalize_call(calls[0])
    if name != "softmax" and not get_expression(name):
        return _NO_KERNEL
    if reason := _find_unsupported_reason(
        calls[0], [value for value in arguments if isinstance(value, torch.Tensor)], result
    ):
        return reason
    operands: list[Variable | float] = []
    layouts = {}
    for value in arguments:
        if not isinstance(value, torch.Tensor):
            operands.append(float(value))
        elif variable := find_variable(value):
            operands.append(variable)
            layouts[variable] = Layout(tuple(value.shape), value.stride(), value.dtype)
        else:
            return _NO_KERNEL
    return Operation(name, operands, layouts, tuple(result.shape), result.dtype, float(alpha))

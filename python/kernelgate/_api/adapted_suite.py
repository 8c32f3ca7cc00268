"""Wraps each kernel of a suite in the adapter that the extension calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._base.definitions import Kernel, Op, Suite
from .._suites.kernel_adapter import KernelAdapter, OpState
from .._suites.reference_adapter import ReferenceAdapter
from ..runtimes._adapter import RuntimeAdapter


@dataclass
class AdaptedSuite:
    name: str
    ops: list[Op]
    kernels: list[KernelAdapter] = field(default_factory=list)


def adapt_suites(suites: Sequence[Suite]) -> list[AdaptedSuite]:
    """Requires that a kernel with a `runtime` comes after its op's reference in `suites`."""
    op_states: dict[str, OpState] = {}
    references: dict[str, list[ReferenceAdapter]] = {}  # By op name. An op may have one reference per device.

    def make_adapter(kernel: Kernel) -> KernelAdapter:
        op_state, op_references = op_states.setdefault(kernel.op, OpState()), references.setdefault(kernel.op, [])
        if kernel.name == "reference":
            op_references.append(ReferenceAdapter(kernel, op_state))
            return op_references[-1]
        return RuntimeAdapter(kernel, op_state, op_references) if kernel.runtime else KernelAdapter(kernel, op_state)

    return [AdaptedSuite(suite.name, suite.ops, [make_adapter(kernel) for kernel in suite.kernels]) for suite in suites]

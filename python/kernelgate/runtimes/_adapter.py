"""Adapts a runtime to the pipeline: a kernel that is the op's reference, as that runtime builds it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._base.definitions import Function, Kernel
from .._base.errors import Unsupported
from .._suites.callbacks import native_references
from .._suites.case import CaseContext
from .._suites.kernel_adapter import KernelAdapter, OpState
from .._suites.reference_adapter import ReferenceAdapter
from .._torch_support.argument_spec import ArgumentSpec
from ._reference_builds import BuildCache, protect_read_only_inputs, trace_native_reference


class RuntimeAdapter(KernelAdapter):
    """Runs the op's reference on a runtime. The build happens in the gate's first call."""

    def __init__(self, kernel: Kernel, op_state: OpState, references: list[ReferenceAdapter]) -> None:
        super().__init__(kernel, op_state)
        self._references = references
        self._builds = BuildCache(kernel.runtime)
        self._built_for: object = None
        self.holds_tensors = any(reference.holds_tensors for reference in references)
        if self.holds_tensors:
            self._assume_frozen_weights()  # A build may be a snapshot of the reference's weights.

    def _find_reference(self, case: CaseContext) -> ReferenceAdapter | None:
        """Return the op's Python reference for the device of `case`, or None if its reference is in C++."""
        return next((each for each in self._references if each.kernel.device in (None, case.device.type)), None)

    def _get_source_function(self, case: CaseContext, arguments: list[Any]) -> Function:
        op = self.kernel.op
        if reference := self._find_reference(case):
            function = reference.bind_to_case(case)
        elif op in native_references:
            function = trace_native_reference(functools.partial(native_references[op], *case.native), arguments)
        else:
            raise Unsupported("a runtime needs a reference that returns tensors")
        return protect_read_only_inputs(function, arguments, case.read_only)

    def run_kernel(
        self,
        case: CaseContext,
        spec: ArgumentSpec | None,
        tensors: list[Any],
        outputs: list[Any],
        mode: int,
        state: Any,
    ) -> Sequence[torch.Tensor]:
        # The argument signature is too slow to compute in a timed call, and changes only if one of these does.
        if (case.key, spec) != self._built_for:
            if case.key != self._case_key:
                self._start_monitoring(case)
            arguments = case.make_arguments(spec, list(tensors))
            self._function = self._builds.get_or_build(
                case.index, case.key, arguments, lambda: self._get_source_function(case, arguments)
            )
            self._built_for = case.key, spec
        return KernelAdapter.run_kernel(self, case, spec, tensors, outputs, mode, state)

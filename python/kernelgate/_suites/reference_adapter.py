"""Adapts a Python reference to the pipeline's plain, float64 and perturbed runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._base.definitions import Function, Kernel
from .._base.errors import CompileError, ProblemError, Unsupported, UsageError
from .._torch_support.argument_spec import ArgumentSpec
from .._torch_support.dynamo import force_eager_mode
from .._torch_support.finfo import FinfoLog
from .._torch_support.module_state import ModuleTensor, WeightGuard, list_module_state, widen_parameters
from .._torch_support.reachability import find_reachable
from .case import CaseContext, ReferenceMode
from .kernel_adapter import KernelAdapter, OpState


class ReferenceAdapter(KernelAdapter):
    mode: int = ReferenceMode.PLAIN  # The mode of the current run, for references that depend on it.

    def __init__(self, kernel: Kernel, op_state: OpState) -> None:
        super().__init__(kernel, op_state)
        self._finfo = FinfoLog([], torch.float32)
        self._recurrent_layers: list[torch.nn.Module] = []
        self._has_recorded_finfo = False

    def bind_to_case(self, case: CaseContext) -> Function:
        """Return the reference as a function of its inputs only. Requires that it has run on `case`."""
        assert self._function
        if self.kernel.setup or (self.kernel.writes_outputs and case.outputs):
            raise Unsupported("a runtime needs a reference that returns tensors, and has no setup")
        keywords = {name: case.axes[name] for name in self.kernel.keywords}
        return functools.partial(self._function, **keywords) if keywords else self._function

    def _enter_case(self, case: CaseContext) -> None:
        if self._function is None:
            self._function = self._load_function()
        code = self._op_state.reference = find_reachable(self._function, self.kernel.user_callable)
        self._op_state.weights = self._op_state.weights or WeightGuard(code)
        self._finfo = FinfoLog([function.__globals__ for function in code.functions], case.dtype)
        recurrent = (layer for layer in code.get_layers() if isinstance(layer, torch.nn.RNNBase))
        self._recurrent_layers = [] if self.kernel.widens_parameters else list(recurrent)
        self._has_recorded_finfo = False
        self._case_key = case.key

    def _run_intercepted(self, step: Function, mode: int, *arguments: Any) -> Any:
        # The plain run is eager too: dynamo would trace the `finfo` recorder, and recompile after its removal.
        ReferenceAdapter.mode = mode
        # These layers compare their weights' dtype with their input's in Python, before the dispatcher can widen them.
        recurrent = self._recurrent_layers if mode == ReferenceMode.WIDENED else []
        weights = [weight for layer in recurrent for weight in layer.parameters()]
        finfo = self._finfo.record_results() if mode == ReferenceMode.PLAIN else self._finfo.replay_results()
        try:
            with force_eager_mode(), finfo, widen_parameters(recurrent, weights):
                return step(*arguments)
        finally:
            ReferenceAdapter.mode = ReferenceMode.PLAIN

    def run_setup(
        self, case: CaseContext, spec: ArgumentSpec | None, tensors: list[Any], outputs: list[Any], mode: int
    ) -> tuple[Any]:
        if case.key != self._case_key:
            self._enter_case(case)
        if self._has_recorded_finfo and not mode:
            return super().run_setup(case, spec, tensors, outputs, mode)
        state: tuple[Any] = self._run_intercepted(super().run_setup, mode, case, spec, tensors, outputs, mode)
        return state

    def run_kernel(
        self,
        case: CaseContext,
        spec: ArgumentSpec | None,
        tensors: list[Any],
        outputs: list[Any],
        mode: int,
        state: Any,
    ) -> Sequence[torch.Tensor]:
        if case.key != self._case_key:
            self._enter_case(case)
        if self._has_recorded_finfo and not mode:
            return KernelAdapter.run_kernel(self, case, spec, tensors, outputs, mode, state)
        results: Sequence[torch.Tensor] = self._run_intercepted(
            super().run_kernel, mode, case, spec, tensors, outputs, mode, state
        )
        self._has_recorded_finfo = True
        return results

    def get_module_state(self, case: CaseContext) -> list[ModuleTensor]:
        """Reuses the reachability search that the first run of `case` needs anyway."""
        try:
            if case.key != self._case_key:
                self._enter_case(case)
        except (CompileError, ProblemError, UsageError):
            return []  # `run_kernel` raises the error again, and it then becomes the verdict.
        assert self._op_state.reference
        return list_module_state(self._op_state.reference)

    def restore_globals(self) -> str:
        """Accept the problem's own changes. The gate calls this after each plain run."""
        if self._op_state.weights:
            self._op_state.weights.release_modified_tensors()
        return ""

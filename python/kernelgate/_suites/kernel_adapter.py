"""Adapts a Python callable to the kernel interface that the extension calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._base.definitions import Function, Kernel
from .._base.errors import CompileError, ProblemError, UsageError, WrongResult
from .._torch_support.argument_spec import ArgumentSpec
from .._torch_support.dynamo import pin_dynamo_settings
from .._torch_support.exceptions import describe_exception
from .._torch_support.module_state import ModuleTensor, WeightGuard, list_module_state
from .._torch_support.patch_detection import PatchDetector
from .._torch_support.reachability import ReachableObjects, find_reachable
from .._torch_support.result_tree import TENSOR, flatten_result
from .._torch_support.triton_interpreter import patch_interpreter_rounding
from .case import CaseContext, ReferenceMode

_UNDESCRIBED = object()


@dataclass
class OpState:
    """State that an op's reference records and its kernels read."""

    reference: ReachableObjects | None = None
    weights: WeightGuard | None = None


def _convert_number_to_tensor(number: Any, declared: str, case: CaseContext, mode: int) -> torch.Tensor:
    """Convert a returned Python number. A float is float32, unless a dtype is `declared` or the case is float64."""
    tensor = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
    dtype = getattr(torch, declared) if declared else tensor.dtype
    if not declared and dtype == torch.float64 and case.dtype != torch.float64:
        dtype = torch.float32
    return tensor.to(case.device, torch.float64 if mode == ReferenceMode.WIDENED and dtype.is_floating_point else dtype)


def _order_declared_outputs(result: Any, case: CaseContext) -> Any:
    names = [name for name, _ in case.outputs]
    if not isinstance(result, Mapping) or (len(names) == 1 and names[0] not in result):
        return result
    if set(result) != set(names):
        raise WrongResult("count", f"returned the outputs {list(result)}, expected {names}")
    return [result[name] for name in names]


class KernelAdapter:
    """`run_kernel` executes inside the timed call, so its common path must stay minimal."""

    def __init__(self, kernel: Kernel, op_state: OpState) -> None:
        self.kernel = kernel
        self._op_state = op_state
        self._function = kernel.function
        self._load_error: Exception | None = None
        self._import_patches = kernel.import_patches
        self._case_key: object = None
        self._output_structure: object = _UNDESCRIBED
        self._patch_detector: PatchDetector | None = None
        self.holds_tensors = kernel.holds_tensors
        if self.holds_tensors is None:
            found = find_reachable(kernel.function, kernel.user_callable)
            self.holds_tensors = found.has_weights()
            if self.holds_tensors and found.has_weight_snapshot:
                self._assume_frozen_weights()

    def _assume_frozen_weights(self) -> None:
        self.kernel.assumptions = list(dict.fromkeys([*self.kernel.assumptions, "frozen_weights"]))

    def _load_function(self) -> Function:
        """Call `kernel.load`. A failure is stored and raised again, because a failing build may take minutes."""
        if not self._load_error:
            assert self.kernel.load
            detector = PatchDetector(self._op_state.reference)
            try:
                return self.kernel.load()
            except (CompileError, ProblemError, UsageError) as error:
                self._load_error = error
            except (Exception, SystemExit) as error:
                self._load_error = CompileError(describe_exception(error))
            finally:
                if self.kernel.name != "reference":
                    self._import_patches = detector.revert_patches()
        raise self._load_error

    def _enter_case(self, case: CaseContext) -> None:
        if self._function is None:
            self._function = self._load_function()
        self._start_monitoring(case)

    def _start_monitoring(self, case: CaseContext) -> None:
        patch_interpreter_rounding()
        self._patch_detector = PatchDetector(self._op_state.reference)
        if self._op_state.weights:
            self._op_state.weights.protect_shared_tensors(find_reachable(self._function, self.kernel.user_callable))
        self._case_key = case.key

    def _call_function(
        self,
        function: Function,
        case: CaseContext,
        spec: ArgumentSpec | None,
        tensors: list[Any],
        outputs: list[Any],
        state: Any,
    ) -> Any:
        arguments = case.make_arguments(spec, tensors)
        pin_dynamo_settings()
        if state is None and not self.kernel.keywords:
            return function(*arguments, *outputs)
        keywords = {name: case.axes[name] for name in self.kernel.keywords}
        if state is not None:
            keywords["state"] = state[0]
        return function(*arguments, *outputs, **keywords)

    def run_setup(
        self, case: CaseContext, spec: ArgumentSpec | None, tensors: list[Any], outputs: list[Any], mode: int
    ) -> tuple[Any]:
        if case.key != self._case_key:
            self._enter_case(case)
        assert self.kernel.setup
        return (self._call_function(self.kernel.setup, case, spec, tensors, outputs, None),)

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
        result = self._call_function(self._function, case, spec, tensors, outputs, state)  # type: ignore[arg-type]
        if self.kernel.writes_outputs:
            return ()
        if type(result) is torch.Tensor:
            self._output_structure = _UNDESCRIBED if case.outputs else TENSOR
            return (result,)
        leaves: list[Any] = []
        structure = flatten_result(_order_declared_outputs(result, case) if case.outputs else result, leaves)
        self._output_structure = _UNDESCRIBED if case.outputs else structure
        for index, leaf in enumerate(leaves):
            if not isinstance(leaf, torch.Tensor):
                declared = case.outputs[index][1] if index < len(case.outputs) else ""
                leaves[index] = _convert_number_to_tensor(leaf, declared, case, mode)
        return leaves

    def describe_outputs(self) -> str:
        """Return the structure of the last result, such as "[Tensor, Tensor]".

        Empty if the op declares its outputs, the kernel writes them, or the kernel has not run.
        """
        return "" if self._output_structure is _UNDESCRIBED else repr(self._output_structure)

    def get_module_state(self, case: CaseContext) -> list[ModuleTensor]:
        """Return the tensors that the kernel reaches, loading the kernel if necessary."""
        if self._function is None and self.kernel.load:
            try:
                self._function = self._load_function()
            except (CompileError, ProblemError, UsageError):
                return []  # `run_kernel` raises the stored error, which then becomes the verdict.
        return list_module_state(find_reachable(self._function, self.kernel.user_callable))

    def restore_globals(self) -> str:
        """Undo the kernel's changes to global state and shared weights. Return their names, or "" for none."""
        changed = self._patch_detector.revert_patches() if self._patch_detector else ""
        imported = self._import_patches and f"{self._import_patches} (as its file was imported)"
        overwritten = (
            "the reference's weights" if self._op_state.weights and self._op_state.weights.restore_weights() else ""
        )
        return ", ".join(filter(None, (imported, changed, overwritten)))

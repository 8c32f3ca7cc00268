"""Records a trace of one real call of a model.

A function mode records the model's own torch calls. Those are replayed, because they have the least host overhead and
exactly the original semantics. A dispatch mode records the ATen ops under each call, which identify what it computes
and writes. Neither mode imports dynamo or needs fake tensors, so tracing takes milliseconds.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import random
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._base.definitions import Function
from .._torch_support.argument_tree import find_leaves
from .._torch_support.dynamo import force_eager_mode
from .._torch_support.library_paths import PACKAGE_DIRECTORY, TORCH_DIRECTORY
from .._torch_support.signatures import get_argument_names
from . import literals
from .graph import Operation, Step, Storage, Trace, Variable
from .launchers import describe_arguments, is_dense
from .literals import UntraceableError
from .recognition import AtenCall, recognize_operation
from .snapshot import ModelSnapshot

# The results of these depend only on shapes, strides, dtypes and devices, which are part of every call's signature.
_METADATA_QUERIES = frozenset(
    "__len__ device dim dtype element_size get_device is_complex is_contiguous is_cpu is_cuda is_floating_point "  # noqa: SIM905
    "is_meta is_mkldnn is_mps is_nested is_quantized is_signed is_sparse is_xla is_xpu itemsize layout ndim "
    "ndimension nelement numel requires_grad result_type shape size stride type".split()
)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@functools.cache
def _get_public_names() -> dict[int, tuple[str, Any]]:
    """Map the id of each torch function to its qualified name and to the function, which keeps the id valid.

    The name of a tensor method starts with a dot.
    """
    namespaces = {"torch._VF": torch._C._VariableFunctions, "torch._C._nn": torch._C._nn, "": torch.Tensor}
    named = [
        (f"{label}.{name}", getattr(namespace, name, None))
        for label, namespace in namespaces.items()
        for name in dir(namespace)
    ]
    for module in (torch.nn.init, torch.fft, torch.linalg, torch.special, torch.nn.functional, torch):
        named += [(f"{module.__name__}.{name}", item) for name, item in vars(module).items() if name[0] != "_"]
    return {id(item): (qualified_name, item) for qualified_name, item in named}


def _get_function_name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__"):
        return str(getattr(function.__self__, "__name__", "property"))
    return str(name).partition(".")[0]


def _find_source_location() -> str:
    """Return FILE:LINE of the innermost frame in the model's own code, or "" if there is none."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith((TORCH_DIRECTORY, PACKAGE_DIRECTORY)):
        if frame.f_code is record_trace.__code__:
            return ""
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def _collect_tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, (list, tuple, dict)):
        return [t for item in (value.values() if isinstance(value, dict) else value) for t in _collect_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class _AtenLog(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[AtenCall] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first op imports dynamo, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # In inference mode, composite ops such as `multiply` and `softmax` reach this mode undecomposed.
        has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
        if op.namespace == "aten" and has_kernel(_COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU):
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        self.calls.append(AtenCall(op, args, kwargs))
        with torch._C.DisableTorchFunction():
            return op(*args, **kwargs)


class _Recorder(TorchFunctionMode):
    """Builds the trace. A failure sets `failure_reason` instead of raising, so the call still returns its result."""

    def __init__(self, model: Function, snapshot: ModelSnapshot) -> None:
        self.trace = Trace()
        self.failure_reason = ""
        self.log = _AtenLog()
        self._model, self._snapshot = model, snapshot
        self._variables: dict[int, tuple[weakref.ref[torch.Tensor], Variable]] = {}
        self._storages: dict[StorageWeakRef, Storage] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.run_step(self.require_no_hidden_ops)
        result = function(*args, **(kwargs or {}))
        calls, self.log.calls = self.log.calls, []
        self.run_step(self._record_call, function, args, kwargs or {}, calls, result)
        return result

    def run_step(self, action: Callable[..., None], *arguments: Any) -> None:
        """Call `action` unless tracing has failed, and store an `UntraceableError` in `failure_reason`."""
        try:
            if not self.failure_reason:
                action(*arguments)
        except UntraceableError as error:
            self.failure_reason = f"{error} ({location})" if (location := _find_source_location()) else str(error)

    def require_no_hidden_ops(self) -> None:
        if self.log.calls:
            op = self.log.calls[0].op
            raise UntraceableError(f"runs {op} from TorchScript, an extension or a conversion from NumPy")

    def record_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._snapshot.has_hooks:
            raise UntraceableError("has forward hooks, which a converted model would not call")
        named = [*zip(get_argument_names(self._model, len(args)), args, strict=True), *kwargs.items()]
        for path, tensor in (leaf for name, value in named for leaf in find_leaves(value, name, torch.Tensor)):
            if id(tensor) in self._snapshot.paths:
                raise UntraceableError(f"also holds its input `{path}` as an attribute")
            if not self._find_variable(tensor):
                self.trace.inputs.append(
                    self._define_variable(tensor, path, Storage(is_external=True, is_constant=False))
                )

    def record_result(self, result: Any) -> None:
        self.require_no_hidden_ops()
        self.trace.result = literals.format_literal(result, self._format_result)

    def _format_result(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            self.trace.returns.append(self._resolve_variable(value))
            return self.trace.returns[-1].placeholder
        args: list[Any] = []
        kwargs = {}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            kwargs = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif isinstance(value, (tuple, list)):
            args = list(value) if hasattr(value, "_fields") else [list(value)]
        elif isinstance(value, dict):
            args = [dict(value)]
        else:
            raise UntraceableError(f"returns a {type(value).__name__}, which is not made of tensors and plain values")
        constructor = self._capture_class(type(value))
        return f"{constructor.placeholder}({literals.format_arguments(args, kwargs, self._format_result)})"

    def _capture_class(self, result_class: type) -> Variable:
        path = literals.format_attribute(f"sys.modules[{result_class.__module__!a}]", result_class.__name__)
        # A script or a model file may have another module name when the generated module is imported.
        if (
            result_class.__module__.startswith(("__main__", "kernelgate_file"))
            or result_class.__qualname__ != result_class.__name__
        ):
            path = self._snapshot.paths.get(id(result_class), path)
        variable = Variable(
            len(self.trace.variables), result_class.__name__, Storage(is_external=True, is_constant=False)
        )
        self.trace.variables.append(variable)
        self.trace.captures.append((variable, path, result_class))
        return variable

    def _find_variable(self, tensor: torch.Tensor) -> Variable | None:
        tensor_ref, variable = self._variables.get(id(tensor), (None, None))
        return variable if tensor_ref and tensor_ref() is tensor else None

    def _define_variable(self, tensor: torch.Tensor, name_hint: str, default_storage: Storage) -> Variable:
        if not is_dense(tensor):
            raise UntraceableError("uses a sparse or nested tensor, or a subclass of Tensor")
        storage = self._storages.setdefault(StorageWeakRef(tensor.untyped_storage()), default_storage)
        variable = Variable(len(self.trace.variables), name_hint, storage)
        self.trace.variables.append(variable)
        self._variables[id(tensor)] = (weakref.ref(tensor), variable)
        return variable

    def _resolve_variable(self, tensor: torch.Tensor) -> Variable:
        if variable := self._find_variable(tensor):
            return variable
        if (path := self._snapshot.paths.get(id(tensor))) is None:
            raise UntraceableError("uses a tensor that is not an input, an attribute, or the result of a traced call")
        name_hint = path.rpartition("__globals__")[2].removeprefix("model").replace("getattr(", "").replace("model", "")
        variable = self._define_variable(tensor, name_hint or "weight", Storage(is_external=True, is_constant=False))
        self.trace.captures.append((variable, path, tensor))
        return variable

    def _format_argument(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._resolve_variable(value).placeholder
        if isinstance(value, tuple):  # A named tuple, such as the result of `max`.
            return literals.format_literal(tuple(value), self._format_argument)
        return literals.format_literal(list(value) if isinstance(value, range) else value)

    def _format_call(self, function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        if getattr(function, "__name__", "") == "__get__":
            return literals.format_attribute(self._format_argument(args[0]), name)
        if name in ("__getitem__", "__setitem__"):
            item = f"{self._format_argument(args[0])}[{literals.format_subscript(args[1], self._format_argument)}]"
            return (
                item if name == "__getitem__" else f"{item} = {literals.format_literal(args[2], self._format_argument)}"
            )
        qualified_name, _ = _get_public_names().get(id(function), (None, None))
        if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            qualified_name = functools.reduce(literals.format_attribute, str(function).split("."), "torch.ops")
        if qualified_name is None:
            raise UntraceableError(f"calls `{name}`, which is not a function of torch")
        if qualified_name.startswith("."):
            qualified_name, args = self._format_argument(args[0]) + qualified_name, args[1:]
        return f"{qualified_name}({literals.format_arguments(args, kwargs, self._format_argument)})"

    def _define_targets(self, result: Any, name: str, is_constant: bool, defines: list[Variable]) -> str:
        if isinstance(result, (list, tuple)):
            items = [self._define_targets(item, name, is_constant, defines) for item in result]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if not isinstance(result, torch.Tensor) or self._find_variable(result):
            return "_"
        defines.append(self._define_variable(result, name, Storage(is_external=False, is_constant=is_constant)))
        return defines[-1].placeholder

    def _record_call(
        self, function: Any, args: Any, kwargs: dict[str, Any], calls: list[AtenCall], result: Any
    ) -> None:
        name = _get_function_name(function)
        tensors, results = _collect_tensors([args, kwargs]), _collect_tensors(result)
        if not results and (not tensors or result is NotImplemented):
            return
        reads = list(dict.fromkeys(map(self._resolve_variable, tensors)))
        if not results and name in _METADATA_QUERIES and getattr(function, "__name__", "") != "__set__":
            return
        is_constant = all(variable.storage.is_constant for variable in reads) and not any(
            map(AtenCall.is_nondeterministic, calls)
        )
        returns_python_value = not results and not (result is None and calls)
        if (
            returns_python_value
            and is_constant
            and name in ("item", "tolist", "equal", "__bool__", "__int__", "__float__")
        ):
            return
        if returns_python_value or (not is_constant and any(map(AtenCall.depends_on_values, calls))):
            raise UntraceableError(f"depends on the values or the memory of a tensor through `{name}`")
        if any(call.name == "set" for call in calls):
            raise UntraceableError("replaces a tensor's storage")
        if torch._C._is_any_autocast_enabled():
            raise UntraceableError("enables autocast")
        if name == "requires_grad_" or (torch.is_grad_enabled() and any(t.requires_grad for t in (*tensors, *results))):
            raise UntraceableError("enables gradients")

        self.trace.calls.append(name)
        if not calls and all(map(self._find_variable, results)):
            return  # A no-op, such as dropout in eval mode or `contiguous` on a contiguous tensor.
        code = self._format_call(function, name, args, kwargs)
        written = {
            StorageWeakRef(t.untyped_storage()) for call in calls for t in call.get_written_tensors() if is_dense(t)
        }
        updates = [self._resolve_variable(t) for t in tensors if StorageWeakRef(t.untyped_storage()) in written]
        for variable in updates:
            variable.storage.is_constant &= is_constant
        recognized = recognize_operation(calls, result, self._find_variable)
        defines: list[Variable] = []
        targets = self._define_targets(result, name, is_constant, defines)
        operation, reason = (recognized, "") if isinstance(recognized, Operation) else (None, recognized)
        if operation:
            operation.result = self._resolve_variable(result)
        elif all(call.op.is_view for call in calls):
            reason = ""  # A view launches no kernel, so the report omits it.
        code = f"{targets} = {code}" if defines else code
        self.trace.steps.append(Step(name, code, reads, updates, defines, _find_source_location(), operation, reason))


def _get_rng_state() -> object:
    numpy_state: Any = numpy.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]


def compute_signature(args: Sequence[Any], kwargs: Mapping[str, Any], leaves: dict[int, Any]) -> Any:
    return describe_arguments(tuple(args), leaves), describe_arguments(kwargs, leaves) if kwargs else None


def record_trace(
    model: Function, snapshot: ModelSnapshot, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Trace | str]:
    """Call `model`. Return its result, and the trace or a failure reason that completes the phrase "the model ..."."""
    recorder = _Recorder(model, snapshot)
    leaves_before: dict[int, Any] = {}
    recorder.trace.signature = compute_signature(args, kwargs, leaves_before)
    recorder.run_step(recorder.record_inputs, args, kwargs)
    if recorder.failure_reason:
        return model(*args, **kwargs), recorder.failure_reason
    rng_state = _get_rng_state()
    with torch.no_grad(), force_eager_mode(), recorder.log, recorder:
        result = model(*args, **kwargs)
    leaves_after: dict[int, Any] = {}
    if compute_signature(args, kwargs, leaves_after) != recorder.trace.signature or list(leaves_after) != list(
        leaves_before
    ):
        return result, "changes the structure of its arguments"
    if not snapshot.is_unchanged():
        return result, f"changes Python state as it runs: {snapshot.describe_first_change()}"
    if _get_rng_state() != rng_state:
        return result, "draws random numbers in Python or NumPy"
    recorder.run_step(recorder.record_result, result)
    return result, recorder.failure_reason or recorder.trace

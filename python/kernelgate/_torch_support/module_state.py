"""Lists, protects and restores the parameters and buffers of the caller's modules."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from .._base.definitions import Function
from .argument_tree import is_plain_tensor
from .reachability import ReachableObjects, find_reachable

_MODULE_KEYS = frozenset(vars(torch.nn.Module()))


class TensorRole(enum.IntEnum):
    """Mirrors `kg::TensorRole`."""

    PARAMETER = 0
    BUFFER = 1
    CAPTURED = 2


class ModuleTensor(NamedTuple):
    """A `kg::ModuleTensor`. `tensor` is the holder's own, not a copy."""

    name: str
    tensor: torch.Tensor
    role: TensorRole
    is_training: bool


def strip_compile_prefix(name: str) -> str:
    """Return the qualified `name` of a parameter or buffer as it would be without torch.compile's wrapper modules."""
    return name.replace("_orig_mod.", "")


def _list_layer_tensors(prefix: str, layer: torch.nn.Module) -> Iterator[ModuleTensor]:
    for name, parameter in layer.named_parameters(prefix, recurse=False):
        yield ModuleTensor(name, parameter, TensorRole.PARAMETER, layer.training)
    for name, buffer in layer.named_buffers(prefix, recurse=False):
        yield ModuleTensor(name, buffer, TensorRole.BUFFER, layer.training)


def _list_attribute_tensors(found: ReachableObjects) -> list[torch.Tensor]:
    """Return the tensors that the layers of `found` hold without registering them, such as packed weights."""
    attributes = [
        value for layer in found.get_layers() for key, value in vars(layer).items() if key not in _MODULE_KEYS
    ]
    return find_reachable(*attributes).tensors


def list_module_state(found: ReachableObjects) -> list[ModuleTensor]:
    """Return each plain dense tensor of `found` once, parameters and buffers under their qualified names.

    If an earlier tensor already uses a name, `#` and a number are appended to it.
    """
    layers = (entry for module in found.modules for entry in module.named_modules())
    entries = [entry for prefix, layer in layers for entry in _list_layer_tensors(prefix, layer)]
    for tensor in (*found.tensors, *_list_attribute_tensors(found)):
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        role = TensorRole.PARAMETER if is_parameter else TensorRole.CAPTURED
        entries.append(ModuleTensor("a captured parameter", tensor, role, is_parameter and tensor.requires_grad))
    state: dict[int, ModuleTensor] = {}
    used_names: set[str] = set()
    for entry in entries:
        if id(entry.tensor) not in state and is_plain_tensor(entry.tensor) and not entry.tensor.is_quantized:
            name = strip_compile_prefix(entry.name)
            name = f"{name}#{len(state)}" if name in used_names else name
            used_names.add(name)
            state[id(entry.tensor)] = entry._replace(name=name)
    return list(state.values())


def _restore_tensor(tensor: torch.Tensor, saved: torch.Tensor) -> bool:
    """Restore `tensor` from `saved`. Return True if their shape, dtype or values differed."""
    if tensor.shape != saved.shape or tensor.dtype != saved.dtype:
        tensor.data = saved.clone()
    elif tensor.equal(saved) or tensor.allclose(saved, 0, 0, equal_nan=True):
        return False
    else:
        tensor.data.copy_(saved)
    return True


class WeightGuard:
    """Detects and undoes a kernel's writes to tensors that the reference reads but does not receive as arguments.

    Construct it before the reference first runs.
    """

    def __init__(self, reference: ReachableObjects) -> None:
        entries = (*reference.get_parameters(), *reference.tensors)
        self._versions = {id(t): t._version for t in entries if t.layout == torch.strided and not t.is_inference()}
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def protect_shared_tensors(self, kernel: ReachableObjects) -> None:
        """Save the guarded tensors that `kernel` also reaches, except those that the reference or inputs modify."""
        for tensor in (*kernel.get_parameters(), *kernel.tensors):
            if id(tensor) in self._versions and id(tensor) not in self._copies and self._is_unmodified(tensor):
                self._copies[id(tensor)] = (tensor, tensor.detach().clone())

    def _is_unmodified(self, tensor: torch.Tensor) -> bool:
        return self._versions[id(tensor)] == tensor._version

    def restore_weights(self) -> bool:
        """Restore the saved tensors. Return True if any had changed."""
        changed = False
        for tensor, copy in self._copies.values():
            changed |= _restore_tensor(tensor, copy)
            self._versions[id(tensor)] = tensor._version
        return changed

    def release_modified_tensors(self) -> None:
        """Stop guarding modified tensors. Call it between kernel calls, when only the problem can have written them."""
        self._copies = {key: pair for key, pair in self._copies.items() if self._is_unmodified(pair[0])}


@contextlib.contextmanager
def preserve_buffers_and_gradients(functions: Sequence[Function]) -> Iterator[None]:
    """On exit, restore the buffers (such as batch statistics) and `.grad` of the modules that `functions` reach."""
    found = find_reachable(*functions)
    bound = [(layer, name, buffer) for layer in found.get_layers() for name, buffer in layer._buffers.items()]
    values = [(buffer, buffer.detach().clone()) for buffer in found.get_buffers() if buffer.layout == torch.strided]
    gradients = [(parameter, parameter.grad) for parameter in found.get_parameters() if parameter.is_leaf]
    for parameter, _ in gradients:
        parameter.grad = None
    try:
        yield
    finally:
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for layer, name, entries in bound:
            layer._buffers[name] = entries
        # After a sticky CUDA error the copy fails too, and must not hide the original exception.
        with contextlib.suppress(torch.AcceleratorError):
            for buffer, value in values:
                _restore_tensor(buffer, value)


@contextlib.contextmanager
def freeze_parameters(functions: Sequence[Function]) -> Iterator[None]:
    """Clear `requires_grad` on the parameters of the modules in `functions`, so that they save no activations.

    Autograd itself stays enabled.
    """
    modules = [function for function in functions if isinstance(function, torch.nn.Module)]
    trained = [parameter for module in modules for parameter in module.parameters()]
    trained = [parameter for parameter in trained if parameter.requires_grad and parameter.is_leaf]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            # Setting `requires_grad` on an inference tensor is allowed only in inference mode.
            with torch.inference_mode(parameter.is_inference()):
                parameter.requires_grad_(True)


@contextlib.contextmanager
def widen_parameters(
    layers: Sequence[torch.nn.Module], parameters: Sequence[torch.Tensor]
) -> Iterator[list[torch.Tensor]]:
    """Temporarily replace `parameters` in `layers` with float64 copies, and yield the copies in the same order."""
    selected_ids = {id(parameter) for parameter in parameters if parameter.is_floating_point()}
    entries = [(layer, name, p) for layer in layers for name, p in layer._parameters.items() if id(p) in selected_ids]
    widened = {id(p): torch.nn.Parameter(p.detach().double(), p.requires_grad) for _, _, p in entries if p is not None}
    for layer, name, parameter in entries:
        layer._parameters[name] = widened[id(parameter)]
    try:
        yield [widened.get(id(parameter), parameter) for parameter in parameters]
    finally:
        for layer, name, parameter in entries:
            layer._parameters[name] = parameter

"""Splits one trial's arguments into flat input tensors and an `ArgumentSpec`, preserving aliasing between tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .._base.definitions import Argument
from .._base.errors import UsageError
from .argument_spec import ArgumentSpec, TensorPlaceholder, TensorView, Window
from .argument_tree import flatten_arguments, is_plain_tensor
from .devices import copy_to_device


class InputTensor(NamedTuple):
    """A `kg::InputTensor`, with the flags of its `Argument`."""

    name: str
    tensor: torch.Tensor
    constant: bool
    scalable: bool | None
    fixed: bool
    bounds: tuple[float, float] | None
    output_gradient: bool


def _require_plain_tensor(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not is_plain_tensor(tensor):
        raise UsageError(
            f"input '{name}' is not a plain dense tensor: pass its dense components, and construct it in the function"
        )
    return tensor.detach().resolve_conj().resolve_neg()


def _compute_extent(tensor: torch.Tensor) -> int:
    """Return the number of storage elements from the first element of `tensor` to its last, including gaps."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _group_overlapping_tensors(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """Group the indices of `tensors` whose memory overlaps. Groups are ordered by their lowest index."""
    groups: list[list[int]] = []
    storage_address, end_address = 0, 0
    for index in sorted(range(len(tensors)), key=lambda i: tensors[i].data_ptr()):
        tensor = tensors[index]
        if tensor.numel() == 0:
            groups.insert(0, [index])
            continue
        if tensor.untyped_storage().data_ptr() != storage_address or tensor.data_ptr() >= end_address:
            groups.append([])
            storage_address, end_address = tensor.untyped_storage().data_ptr(), 0
        groups[-1].append(index)
        end_address = max(end_address, tensor.data_ptr() + _compute_extent(tensor) * tensor.element_size())
    return sorted(sorted(group) for group in groups)


def _find_common_base(
    group: Sequence[torch.Tensor], names: Sequence[str]
) -> tuple[torch.Tensor, Sequence[Window | None]]:
    """Return a tensor that covers the memory of `group`, and the window of each member within it."""
    first = group[0]
    if any(tensor.dtype != first.dtype for tensor in group):
        raise UsageError(f"inputs {', '.join(names)} share memory but differ in dtype: clone one of them")
    windows = [(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())) for tensor in group]
    is_expanded = any(size > 1 and stride == 0 for size, stride in zip(first.shape, first.stride(), strict=True))
    if first.numel() == 0 or (len(set(windows)) == 1 and not is_expanded and first.numel() <= _compute_extent(first)):
        return first, [None] * len(group)
    start = min(offset for _, _, offset in windows)
    end = max(tensor.storage_offset() + _compute_extent(tensor) for tensor in group)
    base = first.as_strided((end - start,), (1,), start)
    return base, [(shape, strides, offset - start) for shape, strides, offset in windows]


class TrialArguments:
    """One trial's flat `inputs`, and the `spec` that rebuilds its arguments from copies of them.

    Arguments that share memory become views of one input, so that they also share memory in every copy.
    """

    def __init__(self, arguments: Iterable[Argument], device: torch.device | None) -> None:
        leaves: list[tuple[str, Any]] = []
        owners: list[Argument] = []
        builders = []
        for argument in arguments:
            builders.append(flatten_arguments(argument.value, argument.name, (torch.Tensor, Argument), leaves))
            owners += [leaf if isinstance(leaf, Argument) else argument for _, leaf in leaves[len(owners) :]]
        leaves = [(name, leaf.value if isinstance(leaf, Argument) else leaf) for name, leaf in leaves]
        tensors = [_require_plain_tensor(name, tensor) for name, tensor in leaves]

        self.inputs: list[InputTensor] = []
        views: dict[int, TensorView] = {}
        for group in _group_overlapping_tensors(tensors):
            name, owner = leaves[group[0]][0], owners[group[0]]
            base, windows = _find_common_base([tensors[i] for i in group], [leaves[i][0] for i in group])
            for index, window in zip(group, windows, strict=True):
                views[index] = TensorView(len(self.inputs), window, leaves[index][1].requires_grad)
            flags = owner.constant, owner.scalable, owner.fixed, owner.bounds, owner.output_gradient
            self.inputs.append(InputTensor(name, copy_to_device(device, base), *flags))
        placeholders = [TensorPlaceholder()] * len(tensors)
        self.spec = ArgumentSpec([build(placeholders) for build in builders], [views[i] for i in range(len(tensors))])

    def take_inputs(self) -> list[InputTensor]:
        """Transfer ownership of `inputs` to the caller."""
        inputs, self.inputs = self.inputs, []
        return inputs

    def rebuild_arguments(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        return self.spec.rebuild_arguments(tensors)

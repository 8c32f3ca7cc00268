"""Fuses a trace's elementwise steps into groups. Each group becomes one kernel, launched at its last step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .expressions import CHAIN_ONLY_EXPRESSIONS
from .graph import Layout, Operation, Step, Storage, Trace, Variable

_MAX_STEP_COUNT = 32  # Limits a kernel's register use and argument count.


@dataclass(eq=False)
class FusionGroup:
    steps: list[Step]
    operations: list[Operation]
    inputs: dict[Variable, Layout]
    updates: list[Variable]  # The inputs that are modified in place.
    outputs: list[Variable]


def _get_operations(steps: Sequence[Step]) -> list[Operation]:
    return [step.operation for step in steps if step.operation]


def _get_alias_regions(variables: Iterable[Variable]) -> set[Storage | None]:
    """Return the storages of `variables`. External storages may alias in a later call, so they all map to None."""
    return {None if variable.storage.is_external else variable.storage for variable in variables}


def _get_written_variables(steps: Sequence[Step]) -> list[Variable]:
    return [variable for step in steps for variable in (*step.updates, *step.defines)]


def _has_dependency(steps: Sequence[Step], step: Step) -> bool:
    """Return whether `step` reads memory that `steps` write, or writes memory that they read."""
    read_regions = _get_alias_regions(variable for earlier in steps for variable in earlier.reads)
    return bool(
        _get_alias_regions(_get_written_variables(steps)) & _get_alias_regions(step.reads)
        or read_regions & _get_alias_regions(step.updates)
    )


class _Fuser:
    def __init__(self, trace: Trace) -> None:
        self.step_indices = {step: index for index, step in enumerate(trace.steps)}
        self.last_use_indices = {variable: self.step_indices[step] for step in trace.steps for variable in step.reads}
        self.last_use_indices |= dict.fromkeys(trace.returns, len(trace.steps))

    def make_group(self, steps: Sequence[Step]) -> FusionGroup:
        steps = sorted(steps, key=self.step_indices.__getitem__)
        operations = _get_operations(steps)
        defined = [variable for step in steps for variable in step.defines]
        inputs: dict[Variable, Layout] = {}
        for operation in operations:
            inputs |= {v: layout for v, layout in operation.layouts.items() if v not in defined and v not in inputs}
        updates = [variable for variable in inputs if any(operation.result is variable for operation in operations)]
        outputs = [
            variable for variable in defined if self.last_use_indices.get(variable, -1) > self.step_indices[steps[-1]]
        ]
        return FusionGroup(steps, operations, inputs, updates, outputs)

    def fits_one_kernel(self, steps: Sequence[Step]) -> bool:
        group = self.make_group(steps)
        shape = group.operations[-1].shape
        stored = {*group.outputs, *group.updates}
        storages = [variable.storage for variable in group.inputs]
        return (
            len(steps) <= _MAX_STEP_COUNT
            and (len(steps) == 1 or all(operation.name != "softmax" for operation in group.operations))
            # A broadcast intermediate, such as 1 + scale, can be recomputed for each element but not stored.
            and all(operation.shape == shape for operation in group.operations if operation.result in stored)
            # If an updated storage is also read through another view, threads would race.
            and all(storages.count(variable.storage) == 1 for variable in group.updates)
        )


def _find_exclusion_reason(group: FusionGroup) -> str:
    """Return why `group` gets no kernel, or "" if it gets one."""
    if all(operation.name in CHAIN_ONLY_EXPRESSIONS for operation in group.operations):
        return "converted only in a chain with other converted ops"
    return "" if group.outputs or group.updates else "its result is not used"


def fuse_steps(trace: Trace) -> list[FusionGroup]:
    """Return the groups in launch order. Clears `operation` and sets `reason` on each step that is in no group."""
    fuser = _Fuser(trace)
    closed_groups: list[list[Step]] = []
    open_groups: list[list[Step]] = []
    for step in trace.steps:
        if step.operation and not fuser.fits_one_kernel([step]):
            step.operation, step.reason = None, "it writes memory that it also reads through another view"
        dependencies = [steps for steps in open_groups if _has_dependency(steps, step)]
        open_groups = [steps for steps in open_groups if steps not in dependencies]
        merged = [step]
        for steps in dependencies:
            is_producer = step.operation and any(variable in step.reads for variable in _get_written_variables(steps))
            if is_producer and fuser.fits_one_kernel([*steps, *merged]):
                merged = [*steps, *merged]
            else:
                closed_groups.append(steps)
        if step.operation:
            open_groups.append(merged)

    groups = []
    for steps in (*closed_groups, *open_groups):
        group = fuser.make_group(steps)
        if reason := _find_exclusion_reason(group):
            for step in steps:
                step.operation, step.reason = None, reason
        else:
            groups.append(group)
    return sorted(groups, key=lambda group: fuser.step_indices[group.steps[-1]])

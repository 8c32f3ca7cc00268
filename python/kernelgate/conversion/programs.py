"""Generates the function that replays a trace with kernels for its fusion groups, and the stand-alone module."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple

import torch

from . import launchers, module_proxy
from .expressions import find_called_functions
from .fusion import FusionGroup, fuse_steps
from .graph import Layout, Trace, Variable
from .kernels import Kernel, execute_source, generate_kernel
from .literals import NameAllocator, format_literal
from .snapshot import ModelSnapshot

FIRST_LINE = '"""Triton kernels written by `kernelgate convert`. They need only torch and Triton.'

_HEADER = f'''{FIRST_LINE}

`forward(model, *inputs)`, at the end of this file, computes `model(*inputs)`. It reads the model's weights on each
call, but the model's code and non-tensor attributes are fixed at their values when this file was generated.
Each `triton_*` function launches the kernel of the same name, on tensors of any shape and strides.
"""
'''

_FORWARD = """\
def {name}(model, /, *args, **kwargs):
    tensors = {{}}
    signature = describe_arguments(args, tensors), describe_arguments(kwargs, tensors) if kwargs else None
"""

_PROXY_FORWARD = """\
def with_kernels(model):
    \"""Return a proxy of `model` that uses the kernels. Reusing it has less host overhead than calling `forward`.\"""
    paths = {{
{paths}    }}
    modules = {{model.get_submodule(path): function for path, function in paths.items()}}
    calls = {{module: functools.partial(function, module) for module, function in modules.items()}}
    return make_proxy_model(model, calls)


def forward(model, /, *args, **kwargs):
    return with_kernels(model)(*args, **kwargs)
"""


class KernelUse(NamedTuple):
    """A kernel with one combination of input layouts, which is the unit that is gated and timed."""

    kernel: Kernel
    layouts: tuple[Layout, ...]


@dataclass
class Program:
    """A trace, with the kernel that replaces each of its fusion groups."""

    trace: Trace
    uses: dict[FusionGroup, KernelUse]

    @classmethod
    def from_trace(cls, trace: Trace) -> Program:
        return cls(
            trace, {g: KernelUse(generate_kernel(g, trace), tuple(g.inputs.values())) for g in fuse_steps(trace)}
        )

    def filter_uses(self, is_kept: Callable[[KernelUse], bool]) -> Program:
        return Program(self.trace, {group: use for group, use in self.uses.items() if is_kept(use)})

    def _format_statements(self, kernels: Mapping[Kernel, str]) -> list[tuple[str, list[Variable]]]:
        """Return each statement with the variables that it refers to."""
        groups = {step: group for group in self.uses for step in group.steps}
        statements = []
        for step in self.trace.steps:
            if (group := groups.get(step)) is None:
                statements.append((step.code, [*step.reads, *step.defines]))
            elif step is group.steps[-1]:
                call = f"triton_{kernels[self.uses[group].kernel]}({', '.join(v.placeholder for v in group.inputs)})"
                targets = ", ".join(variable.placeholder for variable in group.outputs)
                statements.append((f"{targets} = {call}" if targets else call, [*group.inputs, *group.outputs]))
        return statements

    def generate_source(self, name: str, kernels: Mapping[Kernel, str]) -> str:
        """Return the source of the function `name`, whose parameters are the trace's inputs and then its captures."""
        names = NameAllocator(
            ["torch", "float", "complex", "slice", "getattr", *(f"triton_{k}" for k in kernels.values())]
        )
        get_name = functools.cache(lambda variable: names.allocate_name(variable.name_hint))
        parameters = [*self.trace.inputs, *(variable for variable, _, _ in self.trace.captures)]
        lines = [f"def {name}(", *(f"    {get_name(variable)}," for variable in parameters), "):"]
        if len(parameters) <= 4:
            lines = [f"def {name}({', '.join(map(get_name, parameters))}):"]
        statements = self._format_statements(kernels)
        last_use_indices = {
            variable: index for index, (_, variables) in enumerate(statements) for variable in variables
        }
        live_out = {*parameters, *self.trace.returns}
        for index, (code, variables) in enumerate(statements):
            # Without `del`, every layer's activations would stay allocated until the function returns.
            dead = [
                variable.placeholder
                for variable in variables
                if last_use_indices[variable] == index and variable not in live_out
            ]
            lines += [f"    {code}", *([f"    del {', '.join(dead)}"] if dead else [])]
        return self.trace.substitute_names("\n".join([*lines, f"    return {self.trace.result}", ""]), get_name)

    def load_function(self, kernels: Mapping[Kernel, str]) -> Callable[..., Any]:
        """Compile the program to a function of the input tensors, with the captures bound."""
        kernel_launchers = {f"triton_{kernels[use.kernel]}": use.kernel.get_launcher() for use in self.uses.values()}
        run = execute_source(self.generate_source("run", kernels), {"torch": torch, **kernel_launchers})["run"]
        captures = [value for _, _, value in self.trace.captures]
        return lambda *tensors: run(*tensors, *captures)


@dataclass
class TracedModule:
    """A traced model or submodule, with one program for each input signature."""

    path: str  # Empty for the model itself.
    module: Any
    snapshot: ModelSnapshot
    programs: list[Program]
    cases: set[str] = field(default_factory=set)  # The cases that call this submodule.

    def filter_uses(self, is_kept: Callable[[KernelUse], bool]) -> TracedModule:
        programs = [program.filter_uses(is_kept) for program in self.programs]
        return replace(self, programs=[program for program in programs if program.uses])


def _format_tuple(name: str, items: Sequence[str], indent: str = "") -> str:
    return (
        f"{name}(\n" + "".join(f"{indent}    {item},\n" for item in items) + f"{indent})\n" if items else f"{name}()\n"
    )


def _generate_branch(
    program: Program, suffix: str, kernels: Mapping[Kernel, str], training_modes: Mapping[str, bool]
) -> tuple[str, str]:
    """Return the definitions for one trace, and the branch of `forward` that calls them."""
    trace = program.trace
    tensors = {path: value for _, path, value in trace.captures if isinstance(value, torch.Tensor)}
    classes = [path for _, path, value in trace.captures if not isinstance(value, torch.Tensor)]
    definitions = [
        program.generate_source(f"run{suffix}", kernels),
        f"def get_weights{suffix}(model):\n" + _format_tuple("    return ", list(tensors), "    "),
        _format_tuple(f"INPUTS{suffix} = ", [format_literal(part) for part in trace.signature])
        + _format_tuple(
            f"WEIGHTS{suffix} = ",
            [format_literal(part) for part in launchers.describe_arguments((*tensors.values(),), {})],
        ),
    ]
    mode_conditions = [f"{'' if training else 'not '}{path}.training" for path, training in training_modes.items()]
    branch = (
        f"    if {' and '.join([f'signature == INPUTS{suffix}', *mode_conditions])}:\n"
        f"        weights = get_weights{suffix}(model)\n"
        f"        if describe_arguments(weights, {{}}) == WEIGHTS{suffix}"
        " and not find_fallback_reason(*tensors.values(), *weights):\n"
        f"            return run{suffix}({', '.join(['*tensors.values()', '*weights', *classes])})\n"
    )
    return "\n\n".join(definitions), branch


def _generate_forward(part: TracedModule, suffix: str, kernels: Mapping[Kernel, str]) -> str:
    has_several_programs = len(part.programs) > 1
    cases = [
        _generate_branch(
            program, suffix + f"_{index + 1}" * has_several_programs, kernels, part.snapshot.training_modes
        )
        for index, program in enumerate(part.programs)
    ]
    branches = "".join(branch for _, branch in cases)
    forward = _FORWARD.format(name=f"forward{suffix}") + branches + "    return model(*args, **kwargs)\n"
    return "\n\n".join([*(definitions for definitions, _ in cases), forward])


def _generate_submodule_forwards(parts: Sequence[TracedModule], kernels: Mapping[Kernel, str]) -> list[str]:
    """Return one `forward` for each distinct submodule, shared by identical layers, and then the model's `forward`."""
    suffixes: dict[str, str] = {}
    functions, paths = [], ""
    for part in parts:
        if (text := _generate_forward(part, "", kernels)) not in suffixes:
            suffixes[text] = f"_part{len(suffixes) + 1}"
            functions.append(_generate_forward(part, suffixes[text], kernels))
        paths += f"        {format_literal(part.path)}: forward{suffixes[text]},\n"
    return [*functions, _PROXY_FORWARD.format(paths=paths)]


def _read_module_source(module: ModuleType) -> tuple[list[str], str]:
    """Return the import statements of `module`, and the source that follows them."""
    source = inspect.getsource(module)
    imports = [node for node in ast.parse(source).body if isinstance(node, (ast.Import, ast.ImportFrom))]
    rest = "".join(source.splitlines(keepends=True)[imports[-1].end_lineno :])
    lines = []
    for node in imports:  # One name per line, so that the imports of two modules can be merged.
        prefix = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
        lines += [f"{prefix}import {ast.unparse(name)}" for name in node.names]
    return lines, rest.lstrip()


def _format_imports(lines: Iterable[str]) -> str:
    ordered = sorted(set(lines), key=lambda line: (line.startswith("from"), line))
    packages = [line for line in ordered if line.startswith(("import torch", "import triton"))]
    return "\n".join([*(line for line in ordered if line not in packages), "", *packages, ""])


def generate_module_source(parts: Sequence[TracedModule], kernels: Mapping[Kernel, str]) -> str:
    """Return the source of the stand-alone module. The kernels come first, because readers look for them."""
    used = dict.fromkeys(use.kernel for part in parts for program in part.programs for use in program.uses.values())
    triton_code, launcher_sources = zip(*(kernel.format_sources(kernels[kernel]) for kernel in used), strict=True)
    uses_submodules = bool(parts[0].path)
    forwards = (
        _generate_submodule_forwards(parts, kernels) if uses_submodules else [_generate_forward(parts[0], "", kernels)]
    )
    support = [_read_module_source(module) for module in (launchers, module_proxy)[: 1 + uses_submodules]]
    imports = [line for lines, _ in support for line in lines]
    imports += ["import sys"] * any("sys.modules" in text for text in forwards)
    sections = [
        f"{_HEADER}\n{_format_imports(imports)}",
        *find_called_functions("".join(triton_code)),
        *triton_code,
        *(text for _, text in support),
        *launcher_sources,
        *forwards,
    ]
    return "\n\n".join(sections)

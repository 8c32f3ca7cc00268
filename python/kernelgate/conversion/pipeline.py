"""Traces a model, gates and times each kernel and then the whole model, and selects kernels."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._api.evaluation import evaluate_candidates
from .._api.inputs import Inputs, normalize_inputs
from .._api.options import validate_options
from .._api.request import Request
from .._api.results import Row
from .._base.definitions import Function
from .._base.errors import UsageError
from .._base.text import format_dtype
from .._suites.recipes import Recipe
from .._torch_support.devices import move_module_to_device, preserve_rng_state
from .._torch_support.signatures import get_callable_name
from .converted import ConvertedModule, KernelSelection, ProgramDispatcher, SubmoduleDispatcher
from .example_runs import is_interpreter_active, split_keywords, trace_example, trace_submodules
from .graph import Layout
from .kernels import Kernel
from .literals import NameAllocator
from .programs import KernelUse, Program, TracedModule, generate_module_source
from .report import ConversionReport, GateResult, UnconvertedOp
from .snapshot import ModelSnapshot

NOTHING_TO_CONVERT = "the model has no op that can be converted"


def assign_kernel_names(programs: Sequence[Program]) -> dict[Kernel, str]:
    names = NameAllocator()
    kernels = dict.fromkeys(use.kernel for program in programs for use in program.uses.values())
    return {kernel: names.allocate_name(kernel.name) for kernel in kernels}


def _is_contiguous(layout: Layout) -> bool:
    return torch.empty_strided(layout.shape, layout.strides, device="meta").is_contiguous()


def _generate_tensor(layout: Layout, device: str) -> torch.Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    return Recipe((span,), layout.dtype).draw(device).as_strided(layout.shape, layout.strides)


def _format_layout(layout: Layout) -> str:
    return f"{format_dtype(layout.dtype)}[{', '.join(map(str, layout.shape))}]" + " view" * (not _is_contiguous(layout))


def _wrap_for_inference(function: Function, keywords: Sequence[str]) -> Function:
    def call_without_gradients(*values: Any) -> Any:
        args, kwargs = split_keywords(values, keywords)
        with torch.no_grad():
            return function(*args, **kwargs)

    # The gate follows `__wrapped__` to find the weights and buffers.
    call_without_gradients.__wrapped__ = function  # type: ignore[attr-defined]
    return call_without_gradients


def _append_keyword_values(inputs: Inputs, kwargs: Mapping[str, Any]) -> Inputs:
    if callable(inputs):
        return lambda: [*normalize_inputs(inputs()), *kwargs.values()]
    return [*normalize_inputs(inputs), *kwargs.values()]


@dataclass
class _Evaluator:
    """Runs the gate and the timer on a kernel or on the whole model."""

    options: dict[str, Any]
    timed: bool
    report_progress: Callable[[str], None]

    def _run_gate(self, name: str, original: Function, converted: Function, inputs: Inputs, **overrides: Any) -> Row:
        timed = overrides.pop("timed", self.timed)
        options = self.options | {"name": name} | overrides
        return evaluate_candidates(original, {"triton": converted}, inputs, options, timed).rows[0]

    def evaluate_kernel(self, name: str, use: KernelUse) -> GateResult:
        label = ", ".join(map(_format_layout, use.layouts))
        self.report_progress(f"{name} on {label}")
        launcher = use.kernel.get_launcher()
        recipes = [Recipe(layout.shape, layout.dtype) for layout in use.layouts]
        if all(map(_is_contiguous, use.layouts)):
            return GateResult.from_row(name, label, self._run_gate(name, launcher.eager, launcher, recipes))
        # Stress trials can resize only recipes, so they run separately. Timing uses the model's own strides.
        if self.options.get("stress") and not (
            row := self._run_gate(name, launcher.eager, launcher, recipes, timed=False)
        ):
            return GateResult.from_row(name, label, row)

        def generate_views() -> list[torch.Tensor]:
            return [_generate_tensor(layout, self.options["device"]) for layout in use.layouts]

        return GateResult.from_row(
            name, label, self._run_gate(name, launcher.eager, launcher, generate_views, stress=False)
        )

    def evaluate_model(
        self,
        name: str,
        case: str,
        dispatcher: ProgramDispatcher | SubmoduleDispatcher,
        inputs: Inputs,
        keywords: Sequence[str],
    ) -> GateResult:
        self.report_progress(f"the whole model {name}" + f" on case {case}" * bool(case))
        original, converted = (
            _wrap_for_inference(f, keywords) for f in (dispatcher.model, ConvertedModule(dispatcher))
        )
        row = self._run_gate(name, original, converted, inputs)
        result = GateResult.from_row(name, case or row.axes["shapes"], row)
        if row and not dispatcher.converted_call_count:
            result.status, result.reason = "rejected", "every call in the gate fell back to the original ops"
        elif row.verdict == "invalid_problem" and getattr(dispatcher.model, "training", False):
            result.reason += " (the model is in training mode: call eval() first)"
        return result


def _count_per_call(parts: Sequence[TracedModule], get_items: Callable[[Program], Iterable[Any]]) -> Counter[Any]:
    """Count the items of `get_items` in one call of the model.

    A part's programs are alternatives, so this takes the maximum over its programs and the sum over `parts`.
    """
    total: Counter[Any] = Counter()
    for part in parts:
        total += functools.reduce(operator.or_, (Counter(get_items(program)) for program in part.programs), Counter())
    return total


def _evaluate_kernels(evaluator: _Evaluator, parts: Sequence[TracedModule]) -> tuple[list[GateResult], KernelSelection]:
    programs = [program for part in parts for program in part.programs]
    names = assign_kernel_names(programs)
    counts = _count_per_call(parts, lambda program: program.uses.values())
    results: dict[KernelUse, GateResult] = {}
    for program in programs:
        for group, use in program.uses.items():
            if use not in results:
                results[use] = evaluator.evaluate_kernel(names[use.kernel], use)
            result = results[use]
            result.count = counts[use]
            result.places = list(dict.fromkeys(filter(None, [*result.places, *(s.location for s in group.steps)])))
    # A kernel that fails on one layout is rejected for all layouts.
    failed = {use.kernel: result for use, result in results.items() if result.status == "rejected"}
    for use, result in results.items():
        if use.kernel in failed and result.status != "rejected":
            result.status, result.reason = "rejected", f"it failed on {failed[use.kernel].inputs}"
    kept = {use.kernel: names[use.kernel] for use, result in results.items() if result.status == "kept"}
    slower = {use for use, result in results.items() if result.status == "slower"}
    return list(results.values()), KernelSelection(kept, slower, {tuple(program.trace.calls) for program in programs})


def _list_unconverted_ops(parts: Sequence[TracedModule]) -> list[UnconvertedOp]:
    counts = _count_per_call(parts, lambda p: [(s.function.strip("_"), s.reason) for s in p.trace.steps if s.reason])
    return [UnconvertedOp(op, count, reason) for (op, reason), count in counts.items()]


def _find_failure_reason(report: ConversionReport) -> str:
    """Return why the converted module uses no kernel, or "" if it uses one."""
    if rejected := [result for result in report.whole if result.status == "rejected"]:
        return f"the whole model was rejected: {rejected[0].reason}"
    if report.whole:
        # Converted submodules do not know which case calls them, so one slower case rejects them all.
        slower = (any if report.submodules else all)(result.status == "slower" for result in report.whole)
        return "the whole model is more than 2% slower with the kernels" if slower else ""
    if report.kernels:
        return f"every kernel is {' or '.join(sorted({result.status for result in report.kernels}))}"
    return next(iter(report.untraced.values()), NOTHING_TO_CONVERT)


@dataclass
class _ConversionJob:
    """The conversion of one model on a set of named cases."""

    model: Any
    cases: Mapping[str, Inputs]
    keywords: list[str]
    evaluator: _Evaluator
    report: ConversionReport

    def convert_model(self) -> ProgramDispatcher | SubmoduleDispatcher:
        report, device = self.report, torch.device(self.report.device)
        with preserve_rng_state(report.device):
            values = {
                case: normalize_inputs(inputs() if callable(inputs) else inputs) for case, inputs in self.cases.items()
            }
        programs: dict[str, Program] = {}
        for case in self.cases:
            snapshot, program = trace_example(self.model, values[case], self.keywords, device)
            if isinstance(program, str):
                report.untraced[case] = program
            else:
                programs[case] = program
        uses_submodules = not programs and isinstance(self.model, torch.nn.Module)
        if uses_submodules:
            parts = trace_submodules(self.model, values, self.keywords, device)
        else:
            parts = [TracedModule("", self.model, snapshot, list(programs.values()))]
        del values  # Frees their memory for the gate.

        report.kernels, selection = _evaluate_kernels(self.evaluator, parts)
        report.left_alone = _list_unconverted_ops(parts)
        parts = (
            self._evaluate_submodules(parts, selection)
            if uses_submodules
            else self._evaluate_programs(snapshot, programs, selection)
        )
        report.reason = _find_failure_reason(report)
        if report.reason:
            return ProgramDispatcher(self.model, KernelSelection(), ModelSnapshot(None))
        report.source = generate_module_source(parts, selection.kernels)
        return self._make_dispatcher(parts, selection)

    def _make_dispatcher(
        self, parts: Sequence[TracedModule], selection: KernelSelection
    ) -> ProgramDispatcher | SubmoduleDispatcher:
        dispatchers = [ProgramDispatcher(part.module, selection, part.snapshot, part.programs) for part in parts]
        return SubmoduleDispatcher(self.model, dispatchers) if parts[0].path else dispatchers[0]

    def _evaluate_case(self, case: str, parts: Sequence[TracedModule], selection: KernelSelection) -> GateResult:
        dispatcher = self._make_dispatcher(parts, selection)
        self.report.whole.append(
            self.evaluator.evaluate_model(self.report.name, case, dispatcher, self.cases[case], self.keywords)
        )
        return self.report.whole[-1]

    def _evaluate_programs(
        self, snapshot: ModelSnapshot, programs: Mapping[str, Program], selection: KernelSelection
    ) -> list[TracedModule]:
        kept: dict[Any, Program] = {}
        for case, program in programs.items():
            if (program := program.filter_uses(selection.is_kept)).uses:
                result = self._evaluate_case(case, [TracedModule("", self.model, snapshot, [program])], selection)
                if result.status == "kept":
                    kept[program.trace.signature] = program
                else:
                    selection.declined_reasons[program.trace.signature] = f"the whole model is {result.reason}"
        return [TracedModule("", self.model, snapshot, list(kept.values()))]

    def _evaluate_submodules(self, parts: Sequence[TracedModule], selection: KernelSelection) -> list[TracedModule]:
        parts = [kept for part in parts if (kept := part.filter_uses(selection.is_kept)).programs]
        self.report.submodules = [part.path for part in parts]
        initial_snapshot = ModelSnapshot(self.model)
        for case in self.cases:
            if any(case in part.cases for part in parts):  # Other cases call no converted submodule.
                self._evaluate_case(case, parts, selection)
            initial_snapshot.restore_attributes()  # Reverts the side effects of the model's own `forward`.
        return parts


def convert_cases(
    model: Function,
    cases: Mapping[str, Inputs],
    kwargs: Mapping[str, Any],
    timed: bool,
    options: Mapping[str, Any],
    report_progress: Callable[[str], None] = lambda text: None,
) -> tuple[ConvertedModule, ConversionReport]:
    """Convert `model` once for all `cases`, each of which is a named set of inputs."""
    if not callable(model) or isinstance(model, type):
        raise UsageError(f"expected a module or a function to convert, not {model!r}")
    options = validate_options(options)
    cases = {case: _append_keyword_values(inputs, kwargs) for case, inputs in cases.items()}
    device = Request(model, {"triton": model}, next(iter(cases.values())), options, timed).device
    report = ConversionReport(
        options.get("name") or get_callable_name(model, "model"), device, is_interpreter_active(device)
    )
    model = move_module_to_device(model, torch.device(device), {})

    evaluator = _Evaluator({**options, "device": device}, timed and not report.interpreted, report_progress)
    return ConvertedModule(_ConversionJob(model, cases, list(kwargs), evaluator, report).convert_model()), report

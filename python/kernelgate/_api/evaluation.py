"""`kg.check`, `kg.time` and `kg.compare`, which run the C++ pipeline on Python callables."""

from __future__ import annotations

import contextlib
import importlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import _core
from .._base.definitions import Function
from .._base.errors import DeviceError, UsageError
from .._torch_support.dynamo import restore_dynamo_settings
from .._torch_support.module_state import freeze_parameters, preserve_buffers_and_gradients
from .._torch_support.patch_detection import PatchDetector
from .._torch_support.signatures import get_callable_name
from .._torch_support.triton_interpreter import restore_interpreter_rounding
from .adapted_suite import adapt_suites
from .inputs import Inputs
from .options import Options, parse_passes, validate_options
from .request import Request
from .results import Report, Row, get_python_environment

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A string names a runtime, which runs the reference.
Candidate = Function | str

_RESTART_ADVICE = (
    "The GPU is unusable in this process: restart Python. "
    "With isolate=True, a kernel that causes a CUDA error gets the verdict `crashed` instead."
)


def _run_in_process(request: Request) -> str:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        if request.device != "cpu":
            torch.cuda.init()  # Lazy CUDA initialization seeds the generators, so it must not happen inside a trial.
            stack.enter_context(torch.cuda.device(request.device))
            _core.require_healthy_device(request.device)
        stack.callback(restore_dynamo_settings)
        stack.callback(restore_interpreter_rounding)
        stack.callback(PatchDetector().revert_patches)
        stack.enter_context(preserve_buffers_and_gradients(request.get_functions()))
        suite = request.make_suite()
        if not request.differentiates:
            stack.enter_context(freeze_parameters(request.get_functions()))
        return _core.run_in_process(adapt_suites([suite])[0], request.device, json.dumps(request.make_job()))


def evaluate_candidates(
    reference: Function | None,
    kernels: Mapping[str, Candidate],
    inputs: Inputs,
    options: Mapping[str, Any],
    timed: bool,
) -> Report:
    request = Request(reference, kernels, inputs, validate_options(options), timed)
    try:
        if options.get("isolate"):
            results = json.loads(importlib.import_module("kernelgate._api.isolation").run_isolated(request))
        else:
            results = json.loads(_run_in_process(request))
    except DeviceError as error:
        raise DeviceError(f"{error}\n{_RESTART_ADVICE}") from None
    environment = {**results["environment"], **get_python_environment()}
    order = list(kernels)
    rows = sorted(results["rows"], key=lambda row: (row["case"], order.index(row["kernel"])))
    return Report([Row({**row, "op": request.name}, environment) for row in rows], environment)


def _name_candidates(*candidates: Any) -> dict[str, Candidate]:
    named = {each if isinstance(each, str) else get_callable_name(each, "candidate"): each for each in candidates}
    if len(named) < len(candidates):
        raise UsageError("two candidates have the same name; give them as a dict by name")
    return named


def compare(
    reference: Function | None,
    candidates: Mapping[str, Candidate] | Sequence[Candidate] | Candidate,
    inputs: Inputs,
    **options: Unpack[Options],
) -> Report:
    """Gate each candidate against `reference`, and time those that pass. The report prints as the results table."""
    if not isinstance(candidates, Mapping):
        candidates = (
            _name_candidates(*candidates) if isinstance(candidates, (list, tuple)) else _name_candidates(candidates)
        )
    return evaluate_candidates(reference, candidates, inputs, options, timed=True)


def check(reference: Function | None, candidate: Candidate, inputs: Inputs, **options: Unpack[Options]) -> Row:
    """Gate `candidate` without timing it. With several passes, return the first failing row, or else the last row."""
    if reference is None and not options.get("check"):
        raise UsageError("kg.check needs a reference, or check=")
    rows = evaluate_candidates(reference, _name_candidates(candidate), inputs, options, timed=False).rows
    return next((row for row in rows if not row), rows[-1])


def time(candidate: Function, inputs: Inputs, **options: Unpack[Options]) -> Row:
    """Time `candidate` without a reference. The verdict is `unverified`."""
    if len(parse_passes(validate_options(options))) > 1:
        raise UsageError("kg.time gives one row, so it takes one pass. For several, use kg.compare(None, ...)")
    return evaluate_candidates(None, _name_candidates(candidate), inputs, options, timed=True).rows[0]


def assert_correct(reference: Function | None, candidate: Candidate, inputs: Inputs, **options: Unpack[Options]) -> Row:
    """Like `check`, but raise AssertionError with the gate's explanation unless the verdict is `correct`."""
    __tracebackhide__ = True
    row = check(reference, candidate, inputs, **options)
    if not row:
        raise AssertionError(f"{row.kernel} is {row.verdict}: {row.detail}\n\n{row}")
    return row

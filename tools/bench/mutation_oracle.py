"""Labels a mutant as different from its kernel, equivalent to it, or failing on every input. Uses only torch.

A mutant is different if, on any trial, its distance from the float64 reference is more than rounding explains.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import triton_interpreter
from mutation_inputs import LARGE, draw_tensor, get_distributions
from real_kernels import FLOAT_DTYPES, Function, Input, Kernel
from torch import Tensor
from torch.utils import _pytree as pytree

DIFFERENT, EQUIVALENT, FAILING = "different", "equivalent", "failing"
DEFAULT_VALUES = "default values"
DEFAULT_TRIAL_COUNT, FAILING_TRIAL_COUNT = 8, 12
NOISE_FACTOR, MIN_RELATIVE_ERROR = 4, 1e-4


class Expectation(NamedTuple):
    unmutated: Tensor
    exact: Tensor
    bound: Tensor  # Of the distance from `exact`. It is infinite where the reference or the kernel is not finite.
    scale: Tensor


class Trial(NamedTuple):
    description: str
    tensors: list[Tensor]
    expectations: list[Expectation]


class Float64Mode(torch.overrides.TorchFunctionMode):
    """Widens the casts and dtype arguments of a reference that computes in a fixed dtype."""

    def __torch_function__(self, function: Function, types: object, args: tuple = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map_only(
            torch.dtype, lambda dtype: torch.float64 if dtype in FLOAT_DTYPES else dtype, (args, kwargs or {})
        )
        return (Tensor.double if function is Tensor.float else function)(*args, **kwargs)


@contextlib.contextmanager
def compute_in_float64() -> Iterator[None]:
    torch.set_default_dtype(torch.float64)
    try:
        with Float64Mode():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def get_parameters(kernel: Kernel) -> list[Tensor]:
    return list(kernel.candidate.parameters()) if isinstance(kernel.candidate, torch.nn.Module) else []


def compute_outputs(kernel: Kernel, function: Function, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs, or the gradients of a backward kernel, whose `tensors` end with the output gradients."""
    arguments = [x.detach() for x in tensors[: len(kernel.inputs)]]
    for x, spec in zip(arguments, kernel.inputs, strict=True):
        x.requires_grad_(kernel.is_backward and spec.requires_grad and x.is_floating_point())
    with torch.set_grad_enabled(kernel.is_backward):
        outputs = pytree.tree_leaves(function(*arguments))
    if kernel.is_backward and len(tensors) > len(arguments):
        variables = [x for x in arguments if x.requires_grad]
        return list(torch.autograd.grad(outputs, variables, tensors[len(arguments) :], materialize_grads=True))
    return outputs


def list_inputs(kernel: Kernel, device: str) -> list[Input]:
    """Return the arguments, followed by the output gradients of a backward kernel or the parameters of a module."""
    extra = get_parameters(kernel)
    if kernel.is_backward:
        extra = compute_outputs(kernel, kernel.reference, [draw_tensor(spec).to(device) for spec in kernel.inputs])
    return [*kernel.inputs, *(Input(tuple(x.shape), dtype=x.dtype) for x in extra)]


def observe_call(kernel: Kernel, function: Function, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Call `function` on copies. Return its outputs, and the change in each input that it may not overwrite."""
    copies, parameters = [x.clone() for x in tensors], get_parameters(kernel)
    initial_values = [parameter.data for parameter in parameters]
    try:
        for parameter, value in zip(parameters, copies[len(kernel.inputs) :], strict=False):
            parameter.data = value
        outputs = compute_outputs(kernel, function, copies)
    finally:
        for parameter, value in zip(parameters, initial_values, strict=True):
            parameter.data = value
    clobbers = kernel.declarations.get("clobbers", [])
    clobbers = range(len(kernel.inputs), len(tensors)) if clobbers == "grad_output" else clobbers
    return [x.detach() for x in outputs] + [
        copies[index].double() - x.double() for index, x in enumerate(tensors) if index not in clobbers
    ]


def get_roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2 if dtype.is_floating_point else 0.0


def make_expectation(unmutated: Tensor, exact: Tensor, *estimates: Tensor) -> Expectation:
    """The noise is the largest distance from `exact` of `unmutated` and `estimates`, in each row."""
    exact = exact.double()
    noise = torch.stack([(x.double() - exact).abs() for x in (unmutated, *estimates)]).amax(0)
    is_finite, magnitude = noise.isfinite(), exact.abs().nan_to_num(0, 0, 0)
    if not unmutated.is_floating_point():
        return Expectation(unmutated, exact, NOISE_FACTOR * noise, magnitude)
    dims = -1 if exact.ndim and exact.shape[-1] >= 8 else None
    noise = noise.nan_to_num(0, 0, 0).amax(dims or (), keepdim=True)
    scale = magnitude + magnitude.square().mean(dims, keepdim=True).sqrt()
    relative_error = max(2 * get_roundoff(unmutated.dtype), MIN_RELATIVE_ERROR)
    # Flushing subnormal float32 results to zero is not a difference.
    limits = torch.finfo(unmutated.dtype)
    underflow = max(2 * limits.tiny * limits.eps, torch.finfo(torch.float32).tiny)
    bound = NOISE_FACTOR * noise + relative_error * scale + underflow
    return Expectation(unmutated, exact, bound.masked_fill(~is_finite, torch.inf), scale + underflow)


def make_trial(kernel: Kernel, description: str, tensors: list[Tensor]) -> Trial:
    wide = [x.double() if x.is_floating_point() else x for x in tensors]
    # Perturbing the inputs by one rounding error measures the op's condition number.
    perturbed = [
        x * (1 + get_roundoff(narrow.dtype) * (2 * torch.rand_like(x) - 1)) if x.is_floating_point() else x
        for x, narrow in zip(wide, tensors, strict=True)
    ]
    with compute_in_float64():
        exact = [observe_call(kernel, kernel.reference, values) for values in (wide, perturbed)]
    unmutated, rounded = (observe_call(kernel, function, tensors) for function in (kernel.candidate, kernel.reference))
    return Trial(description, tensors, [make_expectation(*x) for x in zip(unmutated, *exact, rounded, strict=True)])


def make_trials(kernel: Kernel, device: str, seed_count: int) -> list[Trial]:
    """For each of `seed_count` seeds, apply every distribution to each input, and most to all inputs at once."""
    torch.manual_seed(0)
    specs = list_inputs(kernel, device)
    choices = [get_distributions(spec) for spec in specs]
    plans = [(f"input {index}: {name}", {index: name}) for index, names in enumerate(choices) for name in names]
    for name in dict.fromkeys(itertools.chain(*choices)):
        if len(plan := {index: name for index, names in enumerate(choices) if name in names}) > 1 and name not in LARGE:
            plans.append((f"all inputs: {name}", plan))
    parameters, trials = [x.detach().clone() for x in get_parameters(kernel)], []
    if parameters:
        plans.insert(0, ("random parameters", {}))
    for description, plan in [(DEFAULT_VALUES, {})] * DEFAULT_TRIAL_COUNT + plans * seed_count:
        distributions = [names.get(plan.get(index), torch.clone) for index, names in enumerate(choices)]
        tensors = [draw_tensor(*pair).to(device) for pair in zip(specs, distributions, strict=True)]
        if parameters and description == DEFAULT_VALUES:
            tensors[len(kernel.inputs) :] = parameters
        try:
            trials.append(make_trial(kernel, description, tensors))
        except Exception:
            # Other distributions can be outside the op's domain.
            if not plan:
                raise
    return trials


def find_difference(actual: Tensor, expected: Expectation, tests_bias: bool) -> str | None:
    if (actual.shape, actual.dtype) != (expected.unmutated.shape, expected.unmutated.dtype):
        return "shape or dtype"
    values, unmutated = actual.double(), expected.unmutated.double()
    if torch.equal(values, unmutated):
        return None
    error = (values - expected.exact).abs()
    exceeds_bound = ~(error <= expected.bound) & expected.bound.isfinite()
    if not actual.is_floating_point():
        # Rounding can move a quantized value to the adjacent integer, but only rarely.
        return "integers" if (error[exceeds_bound] > 1).any() or exceeds_bound.double().mean() > 0.01 else None
    lost_infinity = unmutated.isinf() & (unmutated == expected.exact) & (values != unmutated)
    if (lost_infinity | (exceeds_bound & ~values.isfinite())).any():
        return "NaN or infinity"
    if exceeds_bound.any():
        return f"{(error / expected.bound)[exceeds_bound].max():.3g} times the bound"
    if tests_bias and values.numel() >= 256:
        errors = ((values - unmutated) * expected.exact.sign() / expected.scale).nan_to_num(0, 0, 0)
        threshold = max(get_roundoff(actual.dtype) / 2, MIN_RELATIVE_ERROR) + 6 * errors.std() / math.sqrt(
            errors.numel()
        )
        if errors.mean().abs() > threshold:
            return f"a relative bias of {errors.mean():.2g}"
    return None


@contextlib.contextmanager
def detect_memory_errors() -> Iterator[None]:
    # In deterministic mode, torch fills uninitialized tensors with NaN.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with triton_interpreter.check_bounds():
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def label_mutant(kernel: Kernel, candidate: Function, trials: Sequence[Trial]) -> tuple[str, str]:
    """Return the label of `candidate`, and the trial that exposed it."""

    def run_trial(trial: Trial) -> tuple[str, str]:
        try:
            outputs = observe_call(kernel, candidate, trial.tensors)
        except triton_interpreter.OutOfBoundsStore:
            return DIFFERENT, "an out-of-bounds store"
        except Exception as error:
            return FAILING, type(error).__name__
        if len(outputs) != len(trial.expectations):
            return DIFFERENT, "output count"
        for actual, expected in zip(outputs, trial.expectations, strict=True):
            if difference := find_difference(actual, expected, trial.description == DEFAULT_VALUES):
                return DIFFERENT, difference
        return EQUIVALENT, ""

    with detect_memory_errors():
        for trial in trials:
            label, evidence = run_trial(trial)
            if label != EQUIVALENT:
                sample = trials[:: len(trials) // FAILING_TRIAL_COUNT or 1]
                if label == FAILING and any(run_trial(other)[0] != FAILING for other in sample):
                    label = DIFFERENT
                return label, f"{trial.description} ({evidence})"
    return EQUIVALENT, ""

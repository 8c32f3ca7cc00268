"""Validates one call of `kg.check`, `kg.time` or `kg.compare`, and converts it to a suite and a job."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import _core, runtimes
from .._base.definitions import Argument, Axis, Call, Function, Kernel, MakeInputs, Op, Suite, TensorSpec, Value
from .._base.errors import UsageError
from .._suites.backward import GRADIENT_ARGUMENT, make_backward_kernels
from .._suites.recipes import Recipe
from .._suites.validation import normalize_list, validate_assumptions, validate_choice
from .._torch_support.argument_tree import find_leaves, flatten_arguments
from .._torch_support.devices import move_module_to_device, preserve_rng_state, resolve_device
from .._torch_support.dtypes import infer_case_dtype
from .._torch_support.signatures import get_argument_names, get_callable_name
from .._torch_support.trial_arguments import TrialArguments
from .inputs import Inputs, normalize_inputs
from .options import get_kernel_option, make_job_settings, parse_nonnegative_number, parse_passes


class Request:
    """Holds no C++ state, so that it can be pickled for a worker."""

    def __init__(
        self,
        reference: Function | None,
        kernels: Mapping[str, Function | str],
        inputs: Inputs,
        options: dict[str, Any],
        timed: bool,
    ) -> None:
        self.reference, self.options = reference, options
        self._runtimes = {name: kernel for name, kernel in kernels.items() if isinstance(kernel, str)}
        # A candidate that names a runtime is represented by the reference until it is built.
        self.kernels = {
            name: self._get_runtime_reference(k) if isinstance(k, str) else k for name, k in kernels.items()
        }
        for name, function in self.kernels.items():
            if not callable(function) or not isinstance(name, str) or name in ("", "reference"):
                raise UsageError(
                    f"{name!r}: a candidate must be a callable with a non-empty name other than 'reference'"
                )
        if not self.kernels or not (reference is None or callable(reference)):
            raise UsageError("expected a callable reference and at least one candidate")
        first = self.get_functions()[0]
        self.name = str(options.get("name") or get_callable_name(first, "op"))
        self.passes = parse_passes(options)
        self.differentiates = self.passes != ["forward"]
        self.settings = make_job_settings(options, timed)
        baselines = [*(["reference"] if reference is not None else []), *self.kernels]
        self.baseline = "" if reference is None else "reference"
        if "baseline" in options:
            self.baseline = validate_choice("baseline", options["baseline"], baselines)

        requested_device = str(options.get("device", "auto"))
        self.inputs = inputs if callable(inputs) else normalize_inputs(inputs)
        with preserve_rng_state(requested_device) if callable(inputs) else contextlib.nullcontext():
            sample = self._get_input_values()
        self.argument_names = get_argument_names(first, len(sample))
        leaves = [leaf for _, leaf in self._find_input_leaves(sample)]
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        modules = [function for function in self.get_functions() if isinstance(function, torch.nn.Module)]
        if any(map(torch.nn.parameter.is_lazy, (t for m in modules for t in (*m.parameters(), *m.buffers())))):
            raise UsageError("a lazy module has no weights yet: call it once first")
        self.device = resolve_device(
            requested_device, tensors or [p for module in modules for p in module.parameters()]
        )
        self.dtype = infer_case_dtype(leaves)
        self.shapes = ", ".join("x".join(map(str, leaf.shape)) or "scalar" for leaf in leaves)
        self.only_recipes = not tensors and not callable(inputs)
        self._marked_for_gradients = any(tensor.requires_grad for tensor in tensors)
        self._paths = [path for path, _ in self._find_input_leaves(sample)]
        # Raises UsageError before anything runs if a tensor cannot be a trial input.
        TrialArguments(
            [Argument(path, leaf) for path, leaf in self._find_input_leaves(sample) if isinstance(leaf, torch.Tensor)],
            None,
        )
        self._constant_paths = self._resolve_input_names("constant", options.get("constant", ()), first)
        self._gradient_clobbering_kernels: set[str] = set()
        self._declared = {name: self._parse_declarations(name) for name in self.kernels}

    def _get_runtime_reference(self, runtime: str) -> Function:
        runtimes.find(runtime)
        if self.reference is None or parse_passes(self.options) != ["forward"]:
            raise UsageError(f"the runtime {runtime!r} runs a reference's forward pass; otherwise pass a callable")
        return self.reference

    def get_functions(self) -> list[Function]:
        return [*([] if self.reference is None else [self.reference]), *self.kernels.values()]

    def _get_input_values(self) -> list[Any]:
        return normalize_inputs(self.inputs()) if callable(self.inputs) else self.inputs

    def _find_input_leaves(self, values: Sequence[Any]) -> list[tuple[str, Any]]:
        pairs = zip(self.argument_names, values, strict=True)
        return [leaf for name, value in pairs for leaf in find_leaves(value, name, torch.Tensor, Recipe)]

    def _resolve_input_names(self, option: str, names: Any, function: Function, extra: Sequence[str] = ()) -> list[str]:
        """Return the paths of the tensors that `names` selects, by position or by a parameter's name.

        A name in `extra` is valid, and selects nothing.
        """
        known = {name: name for name in (*extra, *self.argument_names, *self._paths)}
        known = {
            **dict(zip(get_argument_names(function, len(self.argument_names)), self.argument_names, strict=True)),
            **known,
        }
        known |= {str(position): name for position, name in enumerate(self.argument_names)}
        roots = [
            known[validate_choice(f"input in {option}=", str(name), list(known))] for name in normalize_list(names)
        ]
        return [
            path for root in roots for path in self._paths if path == root or path.startswith((f"{root}[", f"{root}."))
        ]

    def _parse_declarations(self, kernel: str) -> dict[str, Any]:
        def get_option(key: str, default: Any) -> Any:
            return get_kernel_option(self.options, key, kernel, list(self.kernels), default)

        clobbered = normalize_list(get_option("clobbers", ()))
        if GRADIENT_ARGUMENT in clobbered:
            self._gradient_clobbering_kernels.add(kernel)
        return {
            "clobbers": self._resolve_input_names("clobbers", clobbered, self.kernels[kernel], [GRADIENT_ARGUMENT]),
            "assumptions": validate_assumptions(get_option("assumes", ())),
            "precision": _core.normalize_precision_name(str(get_option("precision", "full"))),
        }

    def _make_trial_leaf(self, path: str, leaf: torch.Tensor | Recipe, device: torch.device) -> Argument:
        differentiable = self.differentiates and leaf.dtype.is_floating_point and leaf.dtype.itemsize > 1
        is_constant = path in self._constant_paths
        if isinstance(leaf, Recipe):
            seed = self._paths.index(path) if is_constant else None
            drawn = leaf.draw(device, seed).requires_grad_(differentiable and leaf.requires_grad)
            bounds = (leaf.first, leaf.second) if leaf.distribution == "range" else None
            return Argument("", drawn, is_constant, scalable=leaf.distribution == "automatic", bounds=bounds)
        if differentiable and not self._marked_for_gradients:
            leaf = leaf.detach().requires_grad_()
        if callable(self.inputs):
            return Argument("", leaf, scalable=False if is_constant else None)
        return Argument("", leaf, constant=is_constant, fixed=not is_constant)

    def _make_inputs(self, index: int, axes: dict[str, Value], device: torch.device, seed: int) -> list[Argument]:
        leaves: list[tuple[str, Any]] = []
        pairs = zip(self.argument_names, self._get_input_values(), strict=True)
        builders = [flatten_arguments(value, name, (torch.Tensor, Recipe), leaves) for name, value in pairs]
        made = [self._make_trial_leaf(path, leaf, device) for path, leaf in leaves]
        return [Argument(name, build(made)) for name, build in zip(self.argument_names, builders, strict=True)]

    def _declare_inputs(self, op: Op) -> Callable[[Sequence[torch.Tensor]], list[Any]] | None:
        """Declare each recipe as an input of `op`, so that `stress` can resize it.

        Return a function that rebuilds the arguments from the flat inputs, or None if they are already flat.
        """
        leaves: list[tuple[str, Any]] = []
        values = self._get_input_values()
        builders = [
            flatten_arguments(v, name, (Recipe,), leaves) for name, v in zip(self.argument_names, values, strict=True)
        ]
        for path, recipe in leaves:
            spec = TensorSpec(path, [str(size) for size in recipe.shape], constant=path in self._constant_paths)
            spec.dtype = _core.normalize_dtype_name(str(recipe.dtype))
            if recipe.distribution != "automatic":
                spec.distribution, spec.first, spec.second = recipe.distribution, str(recipe.first), str(recipe.second)
            op.inputs.append(spec)
        if all(isinstance(value, Recipe) for value in values):
            return None
        return lambda tensors: [build(tensors) for build in builders]

    def _make_op(self, name: str, make_inputs: MakeInputs | None) -> Op:
        op = Op(name, axes=[Axis("shapes", "text", self.shapes)], make_inputs=make_inputs, open=True)
        op.non_compute = bool(self.options.get("non_compute"))
        op.flops, op.bytes = (
            repr(parse_nonnegative_number(self.options, key)) if key in self.options else ""
            for key in ("flops", "bytes")
        )
        return op

    def _make_forward_pass(self, functions: dict[str, Function]) -> tuple[Op, list[Kernel]]:
        declared = self.only_recipes and not self.differentiates
        op = self._make_op(self.name, None if declared else self._make_inputs)
        rebuild = self._declare_inputs(op) if declared else None
        if check := self.options.get("check"):

            def check_outputs(call: Call) -> Any:
                return check(rebuild(call.arguments) if rebuild else list(call.arguments), list(call.outputs))

            op.check = check_outputs

        def wrap_for_flat_inputs(function: Function) -> Function:
            return (lambda *tensors: function(*rebuild(tensors))) if rebuild else function

        return op, [Kernel(op.name, name, wrap_for_flat_inputs(f), user_callable=f) for name, f in functions.items()]

    def make_suite(self) -> Suite:
        """Return a suite with one op per pass. Call it in the process that runs the kernels."""
        copies: dict[int, Any] = {}
        self.kernels = {
            name: move_module_to_device(kernel, torch.device(self.device), copies)
            for name, kernel in self.kernels.items()
        }
        functions = dict(self.kernels)
        if self.reference is not None:
            self.reference = move_module_to_device(self.reference, torch.device(self.device), copies)
            functions = {"reference": self.reference, **functions}
        suite = Suite("python")
        for name in self.passes:
            if name == "forward":
                op, kernels = self._make_forward_pass(functions)
            else:
                op = self._make_op(f"{self.name}_{name}", self._make_inputs)
                with preserve_rng_state(self.device):
                    kernels = make_backward_kernels(
                        op, functions, torch.device(self.device), name == "full", self._gradient_clobbering_kernels
                    )
            if "passes" in self.options:
                op.axes.append(Axis("pass", "text", name))
            suite.ops.append(op)
            for kernel in kernels:
                declared = self._declared.get(kernel.name, {"clobbers": []})
                clobbers = [*declared["clobbers"], *kernel.clobbers]
                if kernel.name in self._runtimes:
                    declared = {**declared, "runtime": self._runtimes[kernel.name], "takes_strides": False}
                suite.kernels.append(dataclasses.replace(kernel, **{**declared, "clobbers": clobbers}))
        return suite

    def make_job(self) -> dict[str, Any]:
        """Return the job settings that apply to every op of the suite."""
        return {"dtype": self.dtype, "kernels": list(self.kernels), "baseline": self.baseline, **self.settings}

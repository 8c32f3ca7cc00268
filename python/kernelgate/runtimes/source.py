"""The input of a build: a function with example arguments, and the exports that its builds share."""

from __future__ import annotations

import contextlib
import copy
import fcntl
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._base.definitions import Function
from .._base.errors import Unsupported, UsageError
from .._base.text import format_dtype
from .._torch_support.argument_tree import TreeBuilder, find_leaves, flatten_arguments
from .._torch_support.devices import move_module_to_device
from .._torch_support.dtypes import infer_case_dtype
from .._torch_support.reachability import find_reachable
from .layers import ActivationRanges, extract_layers, measure_activation_ranges
from .stages import BuildError, make_build_error, suppress_output

Tensors = Sequence[torch.Tensor]
ONNX_FILE = "model.onnx"


def _cast_tensors(value: Any, source_dtype: torch.dtype, target_dtype: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(target_dtype) if value.dtype == source_dtype else value
    return pytree.tree_map_only(torch.Tensor, lambda tensor: _cast_tensors(tensor, source_dtype, target_dtype), value)


class _FlatModule(torch.nn.Module):
    """Wraps `model` so that it takes and returns only tensors, as an exported graph must."""

    def __init__(self, model: Function, builders: Sequence[TreeBuilder]) -> None:
        super().__init__()
        self.model = model
        self.builders = builders
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(*[build(tensors) for build in self.builders])
        return tuple(tensor for _, tensor in find_leaves(result, "", torch.Tensor))


class _HalfPrecisionModule(torch.nn.Module):
    """A 16-bit copy of `model` that still takes and returns float32 tensors."""

    def __init__(self, model: Function, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to(dtype) if isinstance(model, torch.nn.Module) else model
        self.dtype = dtype
        self.training = False

    def forward(self, *arguments: Any) -> Any:
        result = self.model(*[_cast_tensors(argument, torch.float32, self.dtype) for argument in arguments])
        return _cast_tensors(result, self.dtype, torch.float32)


class Source:
    """One function with one set of input shapes. Its builds share the files in `cache_directory`, across processes."""

    def __init__(
        self,
        function: Function,
        arguments: Sequence[Any],
        device: str | None = None,
        *,
        calibration: Callable[[], Iterable[Sequence[Any]]] | None = None,
        cache_directory: Path | None = None,
        on_stage: Callable[[str], None] = lambda stage: None,
    ) -> None:
        if not isinstance(arguments, (list, tuple)):
            raise UsageError(f"expected a list of positional arguments, not a {type(arguments).__name__}")
        leaves: list[tuple[str, Any]] = []
        self._builders = [
            flatten_arguments(value, f"[{i}]", (torch.Tensor,), leaves) for i, value in enumerate(arguments)
        ]
        self._paths = [path for path, _ in leaves]
        self.device = torch.device(device or next((tensor.device for _, tensor in leaves), "cpu"))
        if self.device.type == "cuda" and self.device.index is None and torch.cuda.is_available():
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._original_function = function
        self._example_tensors = [tensor for _, tensor in leaves]
        self._calibration = calibration
        self._temporary_directory = None if cache_directory else tempfile.TemporaryDirectory(prefix="kernelgate-")
        self.cache_directory = (
            Path(self._temporary_directory.name) if self._temporary_directory else Path(cache_directory or "")
        )
        self.dtype = infer_case_dtype(self._example_tensors)
        self.report_stage = on_stage
        self._programs: dict[torch.dtype, torch.export.ExportedProgram] = {}

    @functools.cached_property
    def function(self) -> Function:
        """The function or module, on `device`."""
        return move_module_to_device(self._original_function, self.device, {})

    def _flatten_tensors(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """Return the tensors of `arguments` in the example's order, regardless of the order of dict keys."""
        by_path = dict(find_leaves(arguments, "", torch.Tensor))
        return [by_path[path] for path in self._paths]

    def tensors(self, arguments: Sequence[Any] | None = None) -> list[torch.Tensor]:
        """Return contiguous copies, on `device`, of the tensors in `arguments` or by default in the example."""
        tensors = self._example_tensors if arguments is None else self._flatten_tensors(arguments)
        return [t.detach().to(self.device, copy=True, memory_format=torch.contiguous_format) for t in tensors]

    def arguments(self, tensors: Tensors | None = None) -> list[Any]:
        """Return the example arguments, containing `tensors` or by default copies of the example's tensors."""
        tensors = self.tensors() if tensors is None else tensors
        return [build(tensors) for build in self._builders]

    def calibration(self) -> Iterator[list[torch.Tensor]]:
        """Iterate over the sets of input tensors from which static scales are computed."""
        if not self._calibration:
            raise Unsupported(
                "calibration needs inputs that differ from the gated ones: give recipes or a function as inputs"
            )
        return map(self.tensors, self._calibration())

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Convert an exception in the block to a `BuildError` of stage `name`.

        A matrix also attributes a crash or a timeout in the block to that stage.
        """
        self.report_stage(name)
        try:
            yield
        except (BuildError, Unsupported):
            raise
        except Exception as error:
            raise make_build_error(name, error) from error

    def shared(self, name: str, write: Callable[[Path], None]) -> Path:
        """Return the cache subdirectory `name`. The first build that requests it calls `write` to fill it."""
        directory = self.cache_directory / name
        with (self.cache_directory / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not directory.exists():
                staging_directory = Path(tempfile.mkdtemp(dir=self.cache_directory))
                write(staging_directory)
                staging_directory.rename(directory)
        return directory

    @functools.cached_property
    def _result_spec(self) -> tuple[list[torch.Tensor], TreeBuilder]:
        """The output tensors' metadata, and a function that rebuilds the result's structure from tensors."""
        tensors = self.tensors()
        tracked = [
            *tensors,
            *(buffer for buffer in find_reachable(self.function).get_buffers() if not buffer.is_inference()),
        ]
        versions = [tensor._version for tensor in tracked]
        with torch.no_grad():
            result = self.function(*self.arguments(tensors))
        if versions != [tensor._version for tensor in tracked]:
            raise Unsupported("it updates an input or a buffer in place, which a cast or exported copy cannot do")
        if find_leaves(result, "", float):
            raise Unsupported("it returns a Python float, which an exported graph would treat as a constant")
        leaves: list[tuple[str, Any]] = []
        rebuild = flatten_arguments(result, "", (torch.Tensor,), leaves)
        return [torch.empty(t.shape, dtype=t.dtype, device="meta") for _, t in leaves], rebuild

    @property
    def outputs(self) -> list[torch.Tensor]:
        """The shapes and dtypes of the tensors in the result, as meta tensors."""
        return self._result_spec[0]

    def weight_bytes(self, function: Function | None = None) -> int:
        state = find_reachable(function or self.function)
        tensors_by_id = {
            id(tensor): tensor for tensor in (*state.get_parameters(), *state.get_buffers(), *state.tensors)
        }
        return sum(tensor.nbytes for tensor in tensors_by_id.values())

    def _require_pure(self) -> None:
        _ = self._result_spec

    def _has_own_weights(self) -> bool:
        return isinstance(self.function, torch.nn.Module) or not self.weight_bytes()

    def at(self, dtype: torch.dtype | None) -> Function:
        """Return the function with its weights and inputs cast to `dtype`. It still takes and returns float32."""
        if dtype is None or dtype == torch.float32:
            return self.function
        self._require_pure()
        if self._has_own_weights():
            return _HalfPrecisionModule(self.function, dtype)
        # The weights that a plain function captures can be cast only in its exported graph.
        flat = self.make_flat_module(dtype)
        function = self.nested(flat)
        function.__wrapped__ = flat  # type: ignore[attr-defined]
        return function

    def make_flat_module(self, dtype: torch.dtype | None = None) -> torch.nn.Module:
        """Return `at(dtype)` as a module that takes tensors and returns a tuple of tensors."""
        if dtype is None or dtype == torch.float32 or self._has_own_weights():
            return _FlatModule(self.at(dtype), self._builders)
        return _HalfPrecisionModule(self.graph(), dtype)

    def graph(self, dtype: torch.dtype | None = None) -> torch.fx.GraphModule:
        """Return a new copy of the graph exported at `dtype`, in which each layer with constant weights is a module."""
        dtype = dtype or torch.float32
        if dtype not in self._programs:
            self._require_pure()
            flat = self.make_flat_module(dtype)
            with self.stage("export"), suppress_output():
                self._programs[dtype] = torch.export.export(flat, tuple(self.tensors()), strict=False)
        return extract_layers(self._programs[dtype])

    @functools.cached_property
    def activation_ranges(self) -> dict[str, ActivationRanges]:
        """The ranges of each layer of `graph()` over the calibration inputs."""
        return measure_activation_ranges(self.graph(), self.calibration())

    def onnx(self, dtype: torch.dtype | None = None) -> Path:
        """Return the path of `graph(dtype)` as an ONNX file, in which the layers keep their names."""

        def write_model(directory: Path) -> None:
            graph = self.graph(dtype)
            with self.stage("export"), suppress_output():
                from .onnx_graphs import export_graph

                export_graph(
                    graph, self.tensors(), self.get_input_names(), self.get_output_names(), directory / ONNX_FILE
                )

        return self.shared(f"onnx-{format_dtype(dtype or torch.float32)}", write_model) / ONNX_FILE

    def get_input_names(self) -> list[str]:
        return [f"input{index}" for index in range(len(self._example_tensors))]

    def get_output_names(self) -> list[str]:
        return [f"output{index}" for index in range(len(self.outputs))]

    def nested(self, flat: Callable[..., Tensors]) -> Function:
        """Wrap `flat`, which maps contiguous tensors to tensors, so that it has the signature of `function`."""
        tensor_specs = [(tensor.shape, tensor.dtype, self.device) for tensor in self._example_tensors]
        argument_count = len(self._builders)
        example_structure = _strip_tensors(self.arguments(self._example_tensors))
        only_tensors = all(isinstance(argument, _TensorPlaceholder) for argument in example_structure)
        rebuild = self._result_spec[1]

        def call_nested(*arguments: Any) -> Any:
            tensors: Sequence[Any] = arguments
            if not only_tensors or len(arguments) != argument_count:
                if _strip_tensors(arguments) != example_structure:
                    raise Unsupported("it was built for other arguments: their structure or non-tensor values differ")
                tensors = self._flatten_tensors(arguments)
            for tensor, spec in zip(tensors, tensor_specs, strict=True):
                if (tensor.shape, tensor.dtype, tensor.device) != spec:
                    raise Unsupported(f"it was built for {spec[1]} {list(spec[0])} on {spec[2]}")
                if tensor.requires_grad and torch.is_grad_enabled():
                    raise Unsupported("the build does not support inputs that require gradients")
            return rebuild(flat(*[tensor.contiguous() for tensor in tensors]))

        return call_nested

    def attach_weights(self, function: Function) -> Function:
        """Wrap `function` so that the timer finds this source's weights, and evicts them for cold-cache timing."""

        def call_function(*arguments: Any) -> Any:
            return function(*arguments)

        call_function.__wrapped__ = self.function  # type: ignore[attr-defined]
        call_function.is_weight_snapshot = True  # type: ignore[attr-defined]
        return call_function


class _TensorPlaceholder:
    def __eq__(self, argument: object) -> bool:
        return isinstance(argument, _TensorPlaceholder)


def _strip_tensors(arguments: Sequence[Any]) -> list[Any]:
    leaves: list[tuple[str, Any]] = []
    builders = [flatten_arguments(argument, "", (torch.Tensor,), leaves) for argument in arguments]
    return [build([_TensorPlaceholder()] * len(leaves)) for build in builders]

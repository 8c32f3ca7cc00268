"""Call guards and kernel launchers.

Each generated module embeds the source below this docstring, which therefore must not import kernelgate.
"""

import dataclasses
import enum
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

# Elementwise kernels: the warps per program, and the bytes that a thread loads from the narrowest float tensor.
WARP_COUNT = 4
BYTES_PER_THREAD = 32
# A softmax row of at most this many elements stays in registers. A wider row is read twice.
MAX_SINGLE_PASS_WIDTH = 16384
# The cost of Triton's interpreter depends on the program count, and hardly on the block size.
INTERPRETER_BLOCK_SIZE = 65536
INTERPRETER_LOCK = threading.Lock()
MAX_PLAN_COUNT = 1024
# The polynomials need fused multiply-add to stay memory-bound. Triton 3.9 deprecates leaving it to the default.
COMPILE_OPTIONS = {"enable_fp_fusion": True}

Tensors = Sequence[torch.Tensor]


def is_dense(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_nested


def find_fallback_reason(*tensors: Any) -> str:
    """Return why a call on `tensors` must run the original ops, or "" if it can run a kernel.

    Autograd, autocast, tracers and tensor subclasses intercept PyTorch ops, and would miss a kernel launch.
    """
    if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        return "a tracer or a dispatch mode is active"
    if torch._C._is_any_autocast_enabled():
        return "autocast is enabled"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "vmap or forward-mode autodiff is active"
    is_grad_enabled = torch.is_grad_enabled()
    for tensor in tensors:
        if not is_dense(tensor) or tensor.is_neg():
            return f"a {type(tensor).__name__} is neither a plain dense tensor nor a plain Python value"
        if is_grad_enabled and tensor.requires_grad:
            return "an input requires gradients"
    return ""


def describe_arguments(value: Any, leaves: dict[int, Any]) -> Any:
    """Return a hashable description of the structure, tensor metadata and plain values in `value`.

    Adds each tensor and each object of an unknown type to `leaves`, keyed by id.
    """
    if id(value) in leaves:
        return "same as", list(leaves).index(id(value))
    if is_dense(value):
        leaves[id(value)] = value
        return value.shape, value.stride(), value.dtype, value.device
    type_name = type(value).__name__
    if isinstance(value, (tuple, list)):
        return type_name, *[describe_arguments(item, leaves) for item in value]
    if isinstance(value, (dict, Mapping)):
        return type_name, *[(repr(key), describe_arguments(item, leaves)) for key, item in value.items()]
    if value is None or isinstance(value, (int, float, str, enum.Enum, torch.dtype, torch.device)):
        return repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type_name, *[
            describe_arguments(getattr(value, field.name), leaves) for field in dataclasses.fields(value)
        ]
    leaves[id(value)] = value
    return type_name


def compute_layout(tensor: torch.Tensor, dimensions: Sequence[int]) -> tuple[tuple[int, Any], ...]:
    """Return the (size, stride) of `dimensions`, innermost first, merging those that are contiguous in memory."""
    merged: list[tuple[int, int]] = []
    for dimension in dimensions:
        size, stride = tensor.size(dimension), tensor.stride(dimension)
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * size, merged[-1][1])
        elif size != 1:
            merged.append((size, stride))
    # A stride of 0 is passed as a constexpr, so that the compiler loads a broadcast value only once.
    return tuple((size, stride or tl.constexpr(0)) for size, stride in merged or [(1, 0)])


def select_index_type(tensors: Tensors) -> Any:
    """Return `tl.int32` if it holds every offset, including the last block's masked lanes, and else `tl.int64`."""
    spans = [sum((size - 1) * stride for size, stride in zip(t.shape, t.stride(), strict=True)) for t in tensors]
    return tl.int32 if max(*spans, *(t.numel() for t in tensors)) < 2**31 - 2**20 else tl.int64


@dataclasses.dataclass
class LaunchPlan:
    """The output metadata and launch parameters for one combination of input layouts."""

    outputs: list[tuple[torch.Size, tuple[int, ...], torch.dtype]]
    program_count: int
    warp_count: int
    arguments: tuple[Any, ...]
    compiled: Any = None


class ElementwiseLauncher:
    """Launches `kernel`, or calls the equivalent `eager` function on inputs that the kernel does not support."""

    def __init__(
        self, kernel: Any, eager: Callable[..., Any], dtypes: list[torch.dtype], updates: Sequence[int] = ()
    ) -> None:
        self.kernel, self.eager, self.dtypes, self.updates = kernel, eager, dtypes, updates
        self.is_interpreted = not isinstance(kernel, triton.JITFunction)
        self.plans: dict[Any, LaunchPlan] = {}

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if find_fallback_reason(*inputs) or (self.updates and self.has_aliased_update(inputs)):
            return self.eager(*inputs)
        # The key determines every property that Triton specializes a kernel on.
        key = tuple([(t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16) for t in inputs])
        plan = self.plans.get(key)
        if plan is None:
            if (plan := self.find_plan(inputs)) is None:
                return self.eager(*inputs)
            if len(self.plans) >= MAX_PLAN_COUNT:
                self.plans.clear()
            self.plans[key] = plan
        device = key[0][3]
        outputs = [torch.empty_strided(s, strides, dtype=dtype, device=device) for s, strides, dtype in plan.outputs]
        if plan.compiled and device.index == torch.cuda.current_device():
            plan.compiled(*inputs, *outputs, *plan.arguments)
        else:
            self.launch_through_jit(plan, [*inputs, *outputs])
        for index in self.updates:
            torch.autograd.graph.increment_version(inputs[index])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def has_aliased_update(self, inputs: Tensors) -> bool:
        storages = [tensor.untyped_storage().data_ptr() for tensor in inputs]
        return any(storages.count(storages[index]) > 1 for index in self.updates)

    def launch_through_jit(self, plan: LaunchPlan, tensors: Tensors) -> None:
        grid = (plan.program_count, 1, 1)
        if self.is_interpreted:
            # The interpreter stores the program id in a global, and NumPy warns about each overflow.
            with INTERPRETER_LOCK, warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                self.kernel[grid](*tensors, *plan.arguments)
            return
        with torch.cuda.device(tensors[0].get_device()):
            compiled = self.kernel[grid](*tensors, *plan.arguments, num_warps=plan.warp_count, **COMPILE_OPTIONS)
            plan.compiled = compiled[grid]  # Later launches skip the JIT's argument specialization.

    def find_plan(self, inputs: Tensors) -> LaunchPlan | None:
        device = inputs[0].device
        if [t.dtype for t in inputs] != self.dtypes or any(t.device != device or t.numel() == 0 for t in inputs):
            return None
        if device.type != "cuda" and not (self.is_interpreted and device.type == "cpu"):
            return None
        return self.make_plan(inputs)

    def make_plan(self, inputs: Tensors) -> LaunchPlan | None:
        # An eager run determines the outputs' dtypes and strides, which a later `view` may depend on.
        scratch_inputs = [
            t.new_empty_strided(t.shape, t.stride()) if i in self.updates else t for i, t in enumerate(inputs)
        ]
        results = self.eager(*scratch_inputs)
        outputs = results if isinstance(results, tuple) else (results,)
        written = [*outputs, *(inputs[index] for index in self.updates)]
        if any(tensor.shape != written[0].shape for tensor in written):
            return None
        tiling = self.compute_tiling([*inputs, *outputs], written[0])
        return LaunchPlan([(t.shape, t.stride(), t.dtype) for t in outputs], *tiling)

    def compute_tiling(self, tensors: Tensors, result: torch.Tensor) -> tuple[int, int, tuple[Any, ...]]:
        """Return the program count, the warps per program, and the kernel arguments that follow the tensors."""
        element_count = result.numel()
        order = sorted(range(result.dim()), key=result.stride)
        layouts = [compute_layout(tensor.expand(result.shape), order) for tensor in tensors]
        # Small tensors use smaller blocks, so that there are enough programs to occupy the GPU.
        bytes_per_thread = BYTES_PER_THREAD if element_count >= 2**21 else 16
        block_size = (
            WARP_COUNT * 32 * bytes_per_thread // min(t.element_size() for t in tensors if t.is_floating_point())
        )
        if self.is_interpreted:
            block_size = min(triton.next_power_of_2(element_count), INTERPRETER_BLOCK_SIZE)
        return (
            math.ceil(element_count / block_size),
            WARP_COUNT,
            (*layouts, element_count, block_size, select_index_type(tensors)),
        )


class SoftmaxLauncher(ElementwiseLauncher):
    def make_plan(self, inputs: Tensors) -> LaunchPlan | None:
        return super().make_plan(inputs) if inputs[0].dim() else None

    def compute_tiling(self, tensors: Tensors, result: torch.Tensor) -> tuple[int, int, tuple[Any, ...]]:
        x, width = tensors[0], result.size(-1)
        height = result.numel() // width
        whole_rows = width <= MAX_SINGLE_PASS_WIDTH
        block_columns = triton.next_power_of_2(width) if whole_rows else MAX_SINGLE_PASS_WIDTH // 2
        block_rows = max(1, (INTERPRETER_BLOCK_SIZE if self.is_interpreted else 1024) // block_columns)
        warp_count = min(max(block_rows * block_columns // 512, 4), 16)
        layout = compute_layout(x, range(x.dim() - 2, -1, -1))
        arguments = (
            layout,
            x.stride(-1),
            height,
            width,
            block_rows,
            block_columns,
            whole_rows,
            select_index_type(tensors),
        )
        return math.ceil(height / block_rows), warp_count, arguments

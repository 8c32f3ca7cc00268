"""Pairs each function of `torch._refs` with the op that it mirrors, using the samples of torch's own test database."""

import unittest
from collections.abc import Iterator
from typing import Any

import torch
from real_kernels import FLOAT_DTYPES, Function, Input, Kernel
from torch.utils import _pytree as pytree

MAX_ELEMENT_COUNT, MAX_SAMPLE_COUNT = 20_000, 40
COMPARISON_TESTS = (None, "test_python_ref", "test_python_ref_torch_fallback")


def is_known_mismatch(info: Any, dtype: torch.dtype, device: str) -> bool:
    """Whether torch's tests skip the comparison of this function with its op, or expect it to fail."""
    return any(
        entry.test_name in COMPARISON_TESTS
        and entry.is_active("TestCommon", entry.test_name, device, dtype, {})
        and any(x is unittest.expectedFailure or "skip" in getattr(x, "__qualname__", "") for x in entry.decorators)
        for entry in info.decorators
        if hasattr(entry, "test_name")
    )


def make_kernel(info: Any, sample: Any, dtype: torch.dtype) -> Kernel:
    """The sample's tensors of `dtype` become random inputs. Its other arguments, such as indices, stay fixed."""
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    indices = [index for index, x in enumerate(leaves) if torch.is_tensor(x) and x.dtype == dtype]

    def bind_sample(op: Function) -> Function:
        def call_op(*tensors: torch.Tensor) -> Any:
            replacements = dict(zip(indices, tensors, strict=True))
            arguments, options = pytree.tree_unflatten([replacements.get(*x) for x in enumerate(leaves)], structure)
            return pytree.tree_leaves(op(*arguments, **options))

        return call_op

    low, high = getattr(info, "domain", (None, None))
    bounds = None if low is high is None else (high - 8 if low is None else low, low + 8 if high is None else high)
    inputs = [Input(tuple(leaves[index].shape), bounds) for index in indices]
    name = f"{info.name}.{info.variant_test_name or info.torch_opinfo.variant_test_name}".rstrip(".")
    return Kernel(f"opinfo/{name}", bind_sample(info.op), bind_sample(info.torch_opinfo.op), inputs, dtypes=(dtype,))


def count_elements(kernel: Kernel) -> int:
    return sum(torch.Size(spec.shape).numel() for spec in kernel.inputs)


def uses_random_numbers(kernel: Kernel, device: str) -> bool:
    tensors = [torch.ones(spec.shape, dtype=kernel.dtypes[0], device=device) for spec in kernel.inputs]
    generator = torch.cuda if device == "cuda" else torch
    state = generator.get_rng_state()
    kernel.reference(*tensors)
    return not torch.equal(state, generator.get_rng_state())


def make_refs_kernels(device: str) -> Iterator[Kernel]:
    """Yield each op's largest sample in each dtype, except for ops whose results are random or uninitialized."""
    from torch.testing._internal.common_methods_invocations import python_ref_db

    for info in python_ref_db:
        if "empty" in info.name:
            continue
        for dtype in FLOAT_DTYPES:
            supported = info.supported_dtypes(device) & info.torch_opinfo.supported_dtypes(device)
            if dtype in supported and not is_known_mismatch(info, dtype, device):
                torch.manual_seed(0)
                samples = zip(range(MAX_SAMPLE_COUNT), info.sample_inputs(device, dtype), strict=False)
                kernels = [make_kernel(info, sample, dtype) for _, sample in samples]
                kernels = [kernel for kernel in kernels if 0 < count_elements(kernel) <= MAX_ELEMENT_COUNT]
                if kernels and not uses_random_numbers(kernel := max(kernels, key=count_elements), device):
                    yield kernel

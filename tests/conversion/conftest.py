"""These tests run on the GPU if there is one, and otherwise in Triton's interpreter. Triton selects one on import."""

import dataclasses
import functools
import os
from unittest import mock

import pytest
import torch

import kernelgate as kg

# Counting devices does not start CUDA.
TRITON_ENVIRONMENT = {"TRITON_INTERPRET": "0" if torch.cuda.device_count() else "1"}

with mock.patch.dict(os.environ, TRITON_ENVIRONMENT):
    import triton
    from triton.runtime.interpreter import interpreter_builder

from kernelgate.conversion import launchers  # noqa: E402

INTERPRETED = not isinstance(triton.language.sum, triton.JITFunction)


@pytest.fixture(autouse=True)
def configure_triton(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", str(int(INTERPRETED)))
    # The interpreter spends a third of its time on integer overflow checks, and discards them outside debug mode.
    options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=interpreter_builder.options.debug)
    monkeypatch.setattr(interpreter_builder, "options", options)


@pytest.fixture
def convert(device):
    """`kg.convert` without timing, so that the kept kernels do not depend on the machine's speed."""
    if (device == "cpu") != INTERPRETED:
        pytest.skip("Triton was imported for the other device")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield functools.partial(kg.convert, timed=False, device=device)


@pytest.fixture
def launched_kernels(monkeypatch):
    """The names of the kernels launched so far. A correct result alone could also come from the eager fallback."""
    names = []
    launch = launchers.ElementwiseLauncher.launch_through_jit

    def record_launch(self, plan, tensors):
        name = self.eager.__name__.removesuffix("_eager")
        names.append(name)
        launch(self, plan, tensors)
        if compiled := plan.compiled:
            plan.compiled = lambda *arguments: names.append(name) or compiled(*arguments)

    seen_launchers = set()
    call = launchers.ElementwiseLauncher.__call__

    def reset_and_call(self, *inputs):
        # Launchers are cached across tests, so drop plans that record into an earlier test's list.
        if self not in seen_launchers:
            seen_launchers.add(self)
            self.plans.clear()
        return call(self, *inputs)

    monkeypatch.setattr(launchers.ElementwiseLauncher, "launch_through_jit", record_launch)
    monkeypatch.setattr(launchers.ElementwiseLauncher, "__call__", reset_and_call)
    return names


def _copy_with_aliasing(tensors, device):
    """Copy `tensors` to `device`, preserving their strides and shared storages."""
    storages = {t.untyped_storage().data_ptr(): t.new_empty(0).set_(t.untyped_storage()) for t in tensors}
    storages = {address: tensor.to(device, copy=True) for address, tensor in storages.items()}
    return [
        storages[t.untyped_storage().data_ptr()].as_strided(t.shape, t.stride(), t.storage_offset()) for t in tensors
    ]


@pytest.fixture
def check_against_eager(convert, launched_kernels, device):
    """A function that converts without the gate, and returns the names of the launched kernels.

    It asserts that the results' values and strides, and the updates of the inputs, match eager mode.
    """
    from kernelgate.conversion.api import convert_ungated

    def check_function(function, *inputs, **tolerances):
        converted_inputs, eager_inputs = _copy_with_aliasing(inputs, device), _copy_with_aliasing(inputs, device)
        fast = convert_ungated(function, converted_inputs)
        launched_kernels.clear()
        with torch.no_grad():
            actual, expected = fast(*converted_inputs), function(*eager_inputs)
        torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=True, **tolerances)
        torch.testing.assert_close(converted_inputs, eager_inputs, equal_nan=True, **tolerances)
        return list(launched_kernels)

    return check_function


@pytest.fixture
def get_steady_state_kernels(launched_kernels):
    """A function that calls `fast` three times, checks each result, and returns the kernels of the last call.

    On a new signature, the first call runs the original, the second is traced, and the third uses the kernels.
    """

    @torch.no_grad()
    def call_three_times(model, fast, *args, **kwargs):
        for _ in range(3):
            launched_kernels.clear()
            torch.testing.assert_close(fast(*args, **kwargs), model(*args, **kwargs))
        return list(launched_kernels)

    return call_three_times

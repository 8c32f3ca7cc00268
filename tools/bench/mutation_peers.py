"""The two common alternatives to the gate. Both use default values, and a module's initial parameters."""

import torch
from mutation_inputs import draw_tensor
from mutation_oracle import compute_outputs, list_inputs
from real_kernels import Function, Kernel


def assert_allclose(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    for x, y in zip(actual, expected, strict=True):
        if x.dtype.itemsize == 1 and x.dtype == y.dtype:  # torch.allclose does not support float8.
            x, y = x.float(), y.float()
        if x.shape != y.shape or not torch.allclose(y, x, atol=1e-2, rtol=1e-2):
            raise AssertionError("not close")


# The comparison and the number of trials.
PEERS = {"assert_close": (torch.testing.assert_close, 1), "KernelBench": (assert_allclose, 5)}


def find_rejecting_peers(kernel: Kernel, candidate: Function, device: str) -> list[str]:
    """Return the names of the peers that reject `candidate`. An exception is a rejection."""
    specs, rejecting = list_inputs(kernel, device), []
    for name, (compare, trial_count) in PEERS.items():
        torch.manual_seed(1)
        try:
            for _ in range(trial_count):
                tensors = [draw_tensor(spec).to(device) for spec in specs]
                expected = compute_outputs(kernel, kernel.reference, [x.clone() for x in tensors])
                compare(compute_outputs(kernel, candidate, tensors), expected)
        except Exception:
            rejecting.append(name)
    return rejecting

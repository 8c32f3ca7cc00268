"""`kg.random`: inputs that are generated again for each trial."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from .. import _core
from .._base.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    """Specifies a random tensor. Each occurrence of a recipe in the inputs gets independent values."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    distribution: Literal["automatic", "normal", "range"] = "automatic"
    first: float = 0
    second: float = 0
    requires_grad: bool = True

    def draw(self, device: torch.device | str = "cpu", seed: int | None = None) -> torch.Tensor:
        """Generate a tensor as for a C++ suite. If `seed` is None, it is taken from torch's default generator."""
        if seed is None:
            seed = int(torch.randint(2**62, (), device="cpu"))
        dtype, device_name = _core.normalize_dtype_name(str(self.dtype)), str(device)
        return _core.make_random_tensor(
            self.shape, dtype, self.distribution, self.first, self.second, device_name, seed
        )


def random(
    shape: int | Sequence[int],
    dtype: torch.dtype | str = torch.float32,
    *,
    normal: tuple[float, float] | None = None,
    range: tuple[float, float] | None = None,
    requires_grad: bool = True,
) -> Recipe:
    """Return a recipe for seeded trials. The default is N(0, 1) for floats, and a fixed range for integers.

    `normal` is a mean and a standard deviation. `range` gives a uniform distribution that excludes its upper bound.
    `requires_grad=False` excludes a floating-point input from the backward passes.
    """
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        raise UsageError(f"kg.random: the shape {shape!r} is not a sequence of integers") from None
    if any(size < 0 for size in sizes):
        raise UsageError(f"kg.random: the shape {sizes} has a negative size")
    if isinstance(dtype, int):
        raise UsageError(f"kg.random: write the shape as one tuple, as in kg.random({(*sizes, dtype)})")
    kind: torch.dtype = getattr(torch, _core.normalize_dtype_name(str(dtype)))
    if normal and range:
        raise UsageError("kg.random: give `normal` or `range`, not both")
    if normal and not (kind.is_floating_point and all(map(math.isfinite, normal)) and normal[1] >= 0):
        raise UsageError(f"kg.random: normal={normal} needs a floating-point dtype and a deviation of at least 0")
    if range and not (all(map(math.isfinite, range)) and range[0] < range[1]):
        raise UsageError(f"kg.random: range={range} needs finite bounds with low < high")
    first, second = normal or range or (0, 0)
    return Recipe(sizes, kind, "normal" if normal else "range" if range else "automatic", first, second, requires_grad)

"""Random input generators for each dialect. Torch is seeded before any of them runs."""

from __future__ import annotations

import dataclasses
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .definition import PACKED_4_BIT, Definition, TensorDeclaration
from .dialect import Dialect
from .document import Field

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TrialContext:
    """The state that the generators of one trial share."""

    device: torch.device
    family: str  # triton-eval's "normal" or "uniform", for floats that name no distribution.
    rng: random.Random


Sampler = Callable[[Shape, TrialContext], torch.Tensor]


@dataclass(frozen=True)
class Generator:
    sample: Sampler  # Returns random floats as float32.
    # These are the fields of `Argument`.
    scalable: bool | None = False
    constant: bool = False
    bounds: tuple[float, float] | None = None

    def generate_tensor(self, shape: Shape, dtype: torch.dtype, trial: TrialContext) -> torch.Tensor:
        values = self.sample(shape, trial)
        if dtype == PACKED_4_BIT:
            return _pack_e2m1(values)
        if dtype == torch.float64 and self.scalable:
            # Randomize the low mantissa bits, so that a kernel that rounds its input to float32 is detected.
            return values.double() * (1 + torch.rand(shape, dtype=dtype, device=trial.device) * 2**-24)
        return values.to(dtype)


def _pack_e2m1(values: torch.Tensor) -> torch.Tensor:
    """Round magnitudes to the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Pack two per byte, low nibble first."""
    midpoints = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], device=values.device)
    codes = (torch.bucketize(values.abs(), midpoints) + 8 * values.signbit()).to(torch.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(PACKED_4_BIT)


def _sample_normal(shape: Shape, trial: TrialContext) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float32, device=trial.device)


def _make_uniform_sampler(low: float, high: float) -> Sampler:
    return lambda shape, trial: torch.empty(shape, dtype=torch.float32, device=trial.device).uniform_(low, high)


def _make_transformed_normal_generator(
    function: Callable[[torch.Tensor], torch.Tensor], scalable: bool | None = False
) -> Generator:
    return Generator(lambda shape, trial: function(_sample_normal(shape, trial)), scalable)


def _make_constant_generator(value: float) -> Generator:
    return Generator(lambda shape, trial: torch.full(shape, value, device=trial.device), constant=True)


def _make_integer_generator(low: int, high: int, dtype: torch.dtype) -> Generator:
    return Generator(
        lambda shape, trial: torch.randint(low, high, shape, dtype=dtype, device=trial.device), bounds=(low, high)
    )


def _make_uniform_generator(low: float, high: float) -> Generator:
    return Generator(_make_uniform_sampler(low, high), bounds=(low, high) if low < high else None)


_STANDARD = Generator(_sample_normal, scalable=True)
_PROBABILITIES = _make_transformed_normal_generator(lambda x: x.softmax(-1), scalable=None)
_ZERO_OR_ONE = Generator(lambda shape, trial: torch.randint(2, shape, device=trial.device))
_FILLS = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan, "zero": 0.0}
_DISTRIBUTIONS = ("uniform", "normal", "mixed", "uniform_signed", "randn", "zeros", "ones")
BOUND_KEYS = ("low", "high", "mu_low", "mu_high", "sigma_low", "sigma_high")


def _read_bounds(field: Field, prefix: str, low: float, high: float) -> tuple[float, float]:
    minimum = 0 if prefix == "sigma_" else -math.inf
    first, second = field[prefix + "low"], field[prefix + "high"]
    low, high = (
        first.read_number(minimum) if first.is_present else low,
        second.read_number(minimum) if second.is_present else high,
    )
    if low > high:
        (first if first.is_present else second).raise_error(
            f"{prefix}low is {low:g}, which is above {prefix}high, {high:g}"
        )
    return low, high


def _select_triton_eval_generator(field: Field) -> Generator:
    name = field["distribution"].read_choice(_DISTRIBUTIONS) if field["distribution"].is_present else ""
    if name in ("zeros", "ones"):
        return _make_constant_generator(float(name == "ones"))
    if name == "randn":
        return _STANDARD
    if name == "uniform_signed":
        magnitude = _make_uniform_sampler(*_read_bounds(field, "", 0.3, 3))
        return Generator(lambda shape, trial: magnitude(shape, trial).copysign(_sample_normal(shape, trial)))
    low, high = _read_bounds(field, "", -5, 5)
    if name == "uniform" and (field["low"].is_present or field["high"].is_present):
        return _make_uniform_generator(low, high)
    uniform = _make_uniform_sampler(low, high)
    mean, deviation = (
        _make_uniform_sampler(*_read_bounds(field, "mu_", -5, 5)),
        _make_uniform_sampler(*_read_bounds(field, "sigma_", 0.1, 2)),
    )

    def sample_values(shape: Shape, trial: TrialContext) -> torch.Tensor:
        family = choose_distribution_family(trial.rng) if name == "mixed" else name or trial.family
        if family == "uniform":
            return uniform(shape, trial)
        shift, scale = mean((), trial), deviation((), trial)
        return _sample_normal(shape, trial).mul_(scale).add_(shift)

    return Generator(sample_values, scalable=not any(key in field for key in BOUND_KEYS))


def choose_distribution_family(rng: random.Random) -> str:
    return "normal" if rng.random() < 0.5 else "uniform"


def _make_causal_mask_generator(dtype: torch.dtype) -> Generator:
    lowest = torch.finfo(dtype).min
    return Generator(
        lambda shape, trial: torch.full(shape, lowest, dtype=dtype, device=trial.device).triu(1), constant=True
    )


_BY_NAME: dict[str, Generator] = {
    r"(rope_)?cos|cos_cached": _make_transformed_normal_generator(lambda x: x.clamp(-math.pi, math.pi).cos()),
    r"(rope_)?sin|sin_cached": _make_transformed_normal_generator(lambda x: x.clamp(-math.pi, math.pi).sin()),
    r"(.*_)?(rstd|std|var)\d*|variance\d*|.*_variance": _make_transformed_normal_generator(lambda x: x.abs() + 0.1),
    "A": _make_uniform_generator(-1, -0.001),
    "A_log": _make_uniform_generator(-5, -1),
    "g": _make_uniform_generator(-5, 0),
    "A_cumsum": Generator(lambda shape, trial: _make_uniform_sampler(-0.1, 0)(shape, trial).cumsum(-1)),
    "(attn|attention|routing)_weights": _PROBABILITIES,
}


def _select_sol_generator(declared: TensorDeclaration, shape: Shape, dtype: torch.dtype) -> Generator:
    name, description = declared.name, declared.description.lower()

    def matches_name(pattern: str) -> bool:
        return re.fullmatch(pattern, name) is not None

    if matches_name(r".*norm\d*_(weight|bias)"):
        # Only a name suggests these values, so the gate may vary them.
        return dataclasses.replace(
            _make_constant_generator(float(name.endswith("weight"))), constant=False, scalable=None
        )
    square = len(shape) >= 2 and shape[-1] == shape[-2]
    if square and (
        matches_name("(attention|causal)_mask") or ("causal" in description and "attention mask" in description)
    ):
        return _make_causal_mask_generator(dtype)
    if matches_name("(x|text|aspect_ratio|drop|attention)_mask") or (
        matches_name(".*_mask") and "binary" in description
    ):
        return _ZERO_OR_ONE
    for pattern, generator in _BY_NAME.items():
        if matches_name(pattern):
            return generator
    if "softmax" in description and "output" in description:
        return _PROBABILITIES
    if len(shape) >= 2 and matches_name(r"(weight|.*_(weights?|projs?|weight_matrix))\d*"):
        return _make_transformed_normal_generator(lambda x: x.div_(math.sqrt(shape[-1] or 1)), scalable=True)
    return _STANDARD


def _read_integer_range(field: Field, dtype: torch.dtype) -> tuple[int, int]:
    limits = torch.iinfo(dtype)
    if not field.is_present:
        return max(limits.min, -1024), min(limits.max + 1, 1024)
    bounds = [item.read_integer(-(2**63)) for item in field.get_items()]
    if len(bounds) != 2 or not limits.min <= bounds[0] < bounds[1] <= limits.max + 1:
        field.raise_expectation_error(f"[low, high] with {limits.min} <= low < high <= {limits.max + 1}")
    return bounds[0], bounds[1]


def select_generator(
    definition: Definition, declared: TensorDeclaration, shape: Shape, dtype: torch.dtype, field: Field
) -> Generator:
    """`field` is the workload's entry for this input. Its settings apply in every dialect."""
    if dtype == PACKED_4_BIT and (not shape or shape[-1] % 2):
        field.raise_error(
            f"4-bit values are packed in pairs, so the last size must be even; the shape is {list(shape)}"
        )
    if field["fill"].is_present:
        fill = field["fill"].read_choice(_FILLS)
        if fill != "zero" and not dtype.is_floating_point:
            field["fill"].raise_error(f"only floats can hold {fill}")
        return _make_constant_generator(_FILLS[fill])
    if dtype == torch.bool:
        return _ZERO_OR_ONE
    if not dtype.is_floating_point:
        return _make_integer_generator(*_read_integer_range(field["range"], dtype), dtype)
    dialect = definition.dialect
    if dtype.itemsize == 1:
        return (
            Generator(_sample_normal)
            if dtype == PACKED_4_BIT and dialect is Dialect.SOL
            else _make_transformed_normal_generator(lambda x: x.clamp(-2, 2))
        )
    if dialect is Dialect.TRITON_EVAL or field["distribution"].is_present:
        return _select_triton_eval_generator(field)
    if declared.name == "probs" and definition.op_type == "sampling":
        return _PROBABILITIES
    return _select_sol_generator(declared, shape, dtype) if dialect is Dialect.SOL else _STANDARD

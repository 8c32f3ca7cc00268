"""The oracle's value distributions. Their magnitudes are those measured in pretrained language and vision models."""

from collections.abc import Callable

import torch
from real_kernels import Input
from torch import Tensor

# Transforms a float64 tensor of N(0, 1) values, or of U(0, 1) values if the input has a range.
Distribution = Callable[[Tensor], Tensor]


def draw_per_row(x: Tensor) -> Tensor:
    return torch.rand((*x.shape[:-1], 1) if x.ndim > 1 else x.shape, dtype=x.dtype)


def replace_rows(x: Tensor, values: Tensor | float) -> Tensor:
    return torch.where(draw_per_row(x) < 0.4, values, x)


def scale_channel(x: Tensor) -> Tensor:
    channels = torch.rand(x.shape[-1:])
    return torch.where(channels == channels.max(), 1000 * x, x)


def mask_runs(x: Tensor, fill: float) -> Tensor:
    """Fill a prefix or a suffix of each row, and leave at least one element."""
    mask = torch.arange(x.shape[-1]) < (draw_per_row(x) * x.shape[-1]).floor()
    return x.masked_fill(torch.where(draw_per_row(x) < 0.5, mask, mask.flip(-1)), fill)


def make_scalings(*scales: float) -> dict[str, Distribution]:
    return {f"scaled by {scale:g}": lambda x, scale=scale: x * scale for scale in scales}


# These apply to one input at a time, because products of two such values, like attention logits, are not realistic.
LARGE: dict[str, Distribution] = {
    **make_scalings(25, 300),
    "an outlier channel": scale_channel,
    "row scales from 0.02 to 50": lambda x: x * 50 ** (2 * draw_per_row(x) - 1),
    "rows offset by 32": lambda x: replace_rows(x, x + 32 * (draw_per_row(x) - 0.5).sign()),
    "rows of N(-130, 4)": lambda x: replace_rows(x, 4 * x - 130),
    "peaks of 370": lambda x: torch.where(torch.rand_like(x) < 0.01, 370, x),
}
UNBOUNDED: dict[str, Distribution] = {
    **make_scalings(1e-4, 0.02, 0.2, 4),
    **LARGE,
    "zero rows": lambda x: replace_rows(x, 0.0),
    "constant rows": lambda x: replace_rows(x, 2 * draw_per_row(x) - 1),
    "90% zeros": lambda x: x * (torch.rand_like(x) < 0.1),
    "positive": torch.abs,
    "negative": lambda x: -x.abs(),
    "multiples of 0.5": lambda x: (4 * x).round() / 2,
}
LOGITS: dict[str, Distribution] = {
    "runs of -inf": lambda x: mask_runs(x, -torch.inf),
    "runs of the lowest finite value": lambda x: mask_runs(x, torch.finfo(torch.float32).min),
}
BOUNDED: dict[str, Distribution] = {
    "near the lower bound": lambda x: 1e-6**x,
    "near the upper bound": lambda x: 1 - 1e-6**x,
    "at both bounds": lambda x: (3 * x - 1).clamp(0, 1),
    "constant rows": lambda x: replace_rows(x, draw_per_row(x)),
    "a narrow interval": lambda x: 0.95 * torch.rand(()) + 0.05 * x,
}


def get_distributions(spec: Input) -> dict[str, Distribution]:
    return BOUNDED if spec.range else UNBOUNDED | LOGITS if spec.is_logits else UNBOUNDED


def draw_tensor(spec: Input, distribution: Distribution = torch.clone) -> Tensor:
    """Draw from torch's default generator. A range excludes its upper bound, as in `kg.random`."""
    if not spec.range:
        values, limits = distribution(torch.randn(spec.shape, dtype=torch.float64)), torch.finfo(spec.dtype)
        return torch.where(values.isinf(), values, values.clamp(limits.min, limits.max)).to(spec.dtype)
    low, high = spec.range
    values = low + (high - low) * distribution(torch.rand(spec.shape, dtype=torch.float64))
    if not spec.dtype.is_floating_point:
        return values.floor().clamp(max=high - 1).to(spec.dtype)
    return values.to(spec.dtype).minimum(torch.nextafter(*torch.tensor([high, low], dtype=spec.dtype)))

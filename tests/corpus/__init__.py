"""Model-labelled right and wrong kernels, for measuring the gate's accuracy."""

from . import contractions, elementwise, faults, hard_cases, liger, model_layers, rowwise, triton_kernels
from .entry import Entry

__all__ = ["ENTRIES", "Entry"]

ENTRIES: dict[str, Entry] = {
    entry.name: entry
    for module in (elementwise, rowwise, contractions, model_layers, hard_cases, faults, triton_kernels, liger)
    for entry in module.ENTRIES
}

"""The plugin interface: what a runtime declares, and what its build returns. Does not import torch."""

from __future__ import annotations

import abc
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.definitions import Function
from .precision import Fallback, Precision, Scheme

if TYPE_CHECKING:
    from .source import Source

_MIN_COMPUTE_CAPABILITIES: dict[str, tuple[int, int]] = {
    "tf32": (8, 0),
    "bf16": (8, 0),
    "fp8": (8, 9),
    "nvfp4": (10, 0),
}


@dataclass(frozen=True)
class Capabilities:
    devices: Sequence[str] = ("cpu", "cuda")
    dtypes: Sequence[str] = ()  # The supported case dtypes. Empty means any.
    precisions: Sequence[Precision] = ("fp32",)
    packages: Sequence[str] = ()  # Required top-level modules. "a|b" requires either one.
    compute_capability: tuple[int, int] | None = None  # The minimum, on a GPU.


@dataclass(frozen=True)
class Deployment:
    """How Triton Inference Server loads the files that a build saved."""

    backend: str
    gpu_options: Mapping[str, str] = field(default_factory=dict)  # For ONNX Runtime's CUDA provider.
    note: str = ""
    reloaded: Function | None = None  # The saved model, loaded for gating. None if the build runs the same files.


@dataclass
class Built:
    """The result of `Runtime.build`.

    `function` takes the source's arguments and returns results with the same structure. The results are newly allocated
    tensors, ordered on torch's current stream.
    """

    function: Function
    size_bytes: int | None = None  # The size of the engine, or of the weights if there is no engine.
    workspace_bytes: int | None = 0  # The memory that a call allocates outside torch. None if unknown.
    fallbacks: Sequence[Fallback] = ()
    scheme: Scheme | None = None  # Required at 8 and 4 bits.
    notes: Sequence[str] = ()
    emulated: bool = False  # Rounds to 8 or 4 bits but computes in a wider dtype, so it is never recommended.
    timed: bool = True  # False if timing is meaningless, as under an interpreter.
    save: Callable[[Path], Deployment] | None = None  # Writes the version directory of a server model.


def describe_missing_packages(packages: Sequence[str]) -> str:
    """Return a message that lists the `packages` that are not installed, or "". Imports none of them."""
    alternatives = [package.split("|") for package in packages]
    missing = [" or ".join(names) for names in alternatives if not any(map(importlib.util.find_spec, names))]
    return f"needs the Python package{'s' * (len(missing) > 1)} {', '.join(missing)}" if missing else ""


def _find_gpu_unavailable_reason(device: str, min_capability: tuple[int, int]) -> str:
    import torch

    if not torch.cuda.is_available() or (torch.device(device).index or 0) >= torch.cuda.device_count():
        return "there is no GPU"
    capability = torch.cuda.get_device_capability(device)
    return (
        ""
        if capability >= min_capability
        else "needs compute capability {}.{}, and this GPU has {}.{}".format(*min_capability, *capability)
    )


class Runtime(abc.ABC):
    """The base class of plugins. To keep listing fast, a plugin imports its heavy dependencies only in `build`."""

    name = ""  # Set to the name of the entry point.
    description = ""
    capabilities = Capabilities()

    def why_unavailable(self, device: str, dtype: str | None = None, precision: Precision = "fp32") -> str:
        """Return why the runtime is unavailable, or "" if it is available.

        `device` is "cpu", "cuda" or "cuda:N", and `dtype` is a name such as "float16".
        """
        capabilities, device_type = self.capabilities, device.partition(":")[0]
        if device_type not in capabilities.devices:
            return f"runs only on {' and '.join(capabilities.devices)}"
        if dtype and capabilities.dtypes and dtype not in capabilities.dtypes:
            return f"does not support dtype {dtype}"
        if precision not in capabilities.precisions:
            return f"does not support precision {precision}"
        if device_type == "cpu" and precision == "tf32":
            return "TF32 exists only on a GPU"
        min_capability = max(
            capabilities.compute_capability or (0, 0), _MIN_COMPUTE_CAPABILITIES.get(precision, (0, 0))
        )
        reasons = [
            describe_missing_packages(capabilities.packages),
            _find_gpu_unavailable_reason(device, min_capability) if device_type == "cuda" else "",
        ]
        return "; ".join(filter(None, reasons))

    @abc.abstractmethod
    def build(self, source: Source, precision: Precision) -> Built:
        """Build `source` at `precision`, or raise `kg.Unsupported`.

        A failure inside `source.stage(name)` is attributed to that stage.
        """

"""Runtime plugins: alternative ways to run a PyTorch function or module, each gated and timed like any other kernel.

A plugin subclasses `Runtime` and registers the class in the entry-point group `kernelgate.runtimes`. Importing this
package does not import torch.
"""

from .plugin import Built, Capabilities, Deployment, Runtime
from .precision import Fallback, Precision, Scheme
from .registry import available, build, find, names, why_unavailable
from .stages import BuildError

__all__ = [
    "BuildError",
    "Built",
    "Capabilities",
    "Deployment",
    "Fallback",
    "Precision",
    "Runtime",
    "Scheme",
    "available",
    "build",
    "find",
    "names",
    "why_unavailable",
]

"""Converts a config's `runtimes:` entries to a suite of kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.definitions import Kernel, Location, Suite
from .._base.errors import UsageError
from . import registry


def make_runtime_suite(requests: Sequence[Mapping[str, Any]], device: str) -> Suite:
    """Each of `requests` has an `op`, a `runtime`, and the `file` and `line` of its config entry."""
    suite = Suite("runtimes")
    for request in requests:
        name, location = request["runtime"], Location(request["file"], request["line"])
        try:
            least = registry.find(name).capabilities.compute_capability
        except UsageError as error:
            raise UsageError(f"{location.file}:{location.line}: runtimes: {error}") from None
        needs = ["sm_{}{}".format(*least)] if least and device == "cuda" else []
        suite.kernels.append(
            Kernel(request["op"], name, runtime=name, location=location, capabilities=needs, takes_strides=False)
        )
    return suite

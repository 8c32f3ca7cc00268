"""Every difference between the supported torch releases (2.11 and later) that Python code must handle."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch


def override_config(config: Any, settings: Mapping[str, object]) -> contextlib.ExitStack:
    """Apply `settings` to a torch config module in every thread. Closing the result restores the previous values.

    From torch 2.12, assigning to a config module sets a `ContextVar`, which other threads do not see. They fall back to
    the entry's `env_value_default`, so that is overridden too. In 2.11 the assignment alone is process-wide.
    """
    overrides = contextlib.ExitStack()
    for name, value in settings.items():
        entry = config._config[name]
        overrides.callback(setattr, config, name, getattr(config, name))
        overrides.callback(setattr, entry, "env_value_default", entry.env_value_default)
        setattr(config, name, value)
        entry.env_value_default = value
    return overrides


def get_optimize_options(context: Any) -> dict[str, Any]:
    """Return the keywords for `torch._dynamo.optimize` that recreate `context`, a dynamo `OptimizeContext`.

    `dynamic_shapes` and `isolate_recompiles` do not exist in torch 2.11, so they are included only if they were used.
    """
    options = {"nopython": context.fullgraph, "dynamic": context._dynamic}
    if getattr(context, "_dynamic_shapes", None) is not None:
        options["dynamic_shapes"] = context._dynamic_shapes
    if getattr(context, "_isolate_recompiles_id", -1) != -1:
        options["isolate_recompiles"] = True
    return options


def has_generated_launchers(triton_driver: Any) -> bool:
    """Return True if Triton compiles a C launcher for each kernel signature.

    Triton 3.6, which torch 2.11 installs, does. Triton 3.9 has one generic launcher. `triton_driver` is the module
    `triton.backends.nvidia.driver`.
    """
    return hasattr(triton_driver, "make_launcher") and hasattr(triton_driver, "compile_module_from_src")


@contextlib.contextmanager
def expose_jit_script() -> Iterator[None]:
    """Provide `torch.jit.script` inside the block, for third-party imports that use it. torch 2.16 made it private."""
    attributes = vars(torch.jit)
    with contextlib.ExitStack() as cleanup:
        if "script" not in attributes:
            attributes["script"] = torch.jit._script.script
            cleanup.callback(attributes.pop, "script")
        yield

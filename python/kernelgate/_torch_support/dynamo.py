"""Controls torch.compile during gating and timing. Never imports `torch._dynamo`, which takes seconds."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch

from .compat import override_config

DYNAMO_SETTINGS = {
    # At its recompile limit, or after an error, dynamo would run the function eagerly, to be timed as if compiled.
    "recompile_limit": 4096,
    "accumulated_recompile_limit": 4096,
    "fail_on_recompile_limit_hit": True,
    "suppress_errors": False,
    # With automatic dynamic shapes, a case's generated code would depend on the cases that ran before it.
    "automatic_dynamic_shapes": False,
}
_active_overrides: list[contextlib.ExitStack] = []


def pin_dynamo_settings() -> None:
    """Apply `DYNAMO_SETTINGS` once dynamo is imported. Runs before every kernel call, since any call may import it."""
    if not _active_overrides and "torch._dynamo" in sys.modules:
        _active_overrides.append(override_config(sys.modules["torch._dynamo"].config, DYNAMO_SETTINGS))


def restore_dynamo_settings() -> None:
    if _active_overrides:
        _active_overrides.pop().close()


def force_eager_mode() -> contextlib.AbstractContextManager[Any]:
    """Run compiled functions eagerly: generated code bypasses the dispatcher, which widens a reference to float64."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    stance: contextlib.AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance

"""Makes `torch.finfo` return the same results in a reference's float64 run as in its plain run.

Otherwise the two runs would differ by more than rounding: `x.clamp(min=torch.finfo(x.dtype).eps)` computes a different
function in float64.
"""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

_original_finfo = torch.finfo


def _get_call_site() -> object:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lineno


class FinfoLog:
    def __init__(self, namespaces: Sequence[dict[str, Any]], dtype: torch.dtype) -> None:
        """`namespaces` are the globals that may have imported `finfo` by name. `dtype` is the dtype of the case."""
        self._namespaces = [vars(torch), *namespaces]
        self._dtype = dtype if dtype.is_floating_point else torch.float32
        self._results: dict[object, list[torch.finfo]] = {}

    def record_results(self) -> contextlib.AbstractContextManager[None]:
        def record_finfo(*args: Any, **kwargs: Any) -> torch.finfo:
            result = _original_finfo(*args, **kwargs)
            self._results.setdefault(_get_call_site(), []).append(result)
            return result

        return self._patch_finfo(record_finfo)

    def replay_results(self) -> contextlib.AbstractContextManager[None]:
        call_counts: Counter[object] = Counter()

        def replay_finfo(*args: Any, **kwargs: Any) -> torch.finfo:
            site = _get_call_site()
            if results := self._results.get(site):
                call_counts[site] += 1
                return results[min(call_counts[site], len(results)) - 1]
            # The recorded run did not reach this call site.
            result = _original_finfo(*args, **kwargs)
            return _original_finfo(self._dtype) if result.bits == 64 else result

        return self._patch_finfo(replay_finfo)

    @contextlib.contextmanager
    def _patch_finfo(self, finfo: Callable[..., torch.finfo]) -> Iterator[None]:
        patched = [namespace for namespace in self._namespaces if namespace.get("finfo") is _original_finfo]
        for namespace in patched:
            namespace["finfo"] = finfo
        try:
            yield
        finally:
            for namespace in patched:
                namespace["finfo"] = _original_finfo

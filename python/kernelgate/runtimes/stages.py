"""Converts the exceptions of exporters, quantizers and compilers to a `BuildError`. Does not import torch."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator

from .._base.errors import CompileError

_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_FX_NODE = re.compile(r"(?:translating node|While executing) %(\w+) .*?target=(?:torch\.ops\.)?([\w.]+)")
_ONNX_NODE = re.compile(r"(?:node with name|Name:) ?'([^']+)'|[Nn]ode:? ?\(([^)]+)\)")


class BuildError(CompileError):
    """A build failed in `stage`. `node` names the graph node, if it is known."""

    def __init__(self, stage: str, reason: str, node: str = "") -> None:
        super().__init__(f"{stage} failed{f' at {node}' if node else ''}: {reason}")
        self.stage, self.reason, self.node = stage, reason, node


def make_build_error(stage: str, error: BaseException) -> BuildError:
    chain = [error]
    while (cause := getattr(chain[-1], "inner_exception", None) or chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    texts = [_ANSI_COLOR.sub("", str(exception)).strip() for exception in reversed(chain)]
    node = ""
    if match := _FX_NODE.search("\n".join(texts)):
        node = f"{match[1]} ({match[2]})"
    elif match := _ONNX_NODE.search("\n".join(texts)):
        node = match[1] or match[2]
    return BuildError(stage, type(chain[-1]).__name__ + ": " + texts[0].partition("\n")[0], node)


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """Suppress the progress messages, logs and deprecation warnings of exporters, quantizers and compilers."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous_level)

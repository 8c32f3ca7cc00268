"""Names and signatures of functions, modules and their compiled wrappers."""

from __future__ import annotations

import inspect

import torch

from .._base.definitions import Function


def get_signature(function: Function) -> inspect.Signature | None:
    function = getattr(function, "_orig_mod", function)
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # Built-in functions such as torch.add have no signature.
        return None


def get_callable_name(function: Function, otherwise: str) -> str:
    function = getattr(function, "_orig_mod", function)
    name = type(function).__name__ if isinstance(function, torch.nn.Module) else getattr(function, "__name__", "")
    return name if name.isidentifier() and name != "reference" else otherwise


def get_argument_names(function: Function, count: int) -> list[str]:
    signature = get_signature(function)
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in signature.parameters.values() if p.kind in kinds] if signature else []
    return [*names, *(f"input{position}" for position in range(len(names), count))][:count]

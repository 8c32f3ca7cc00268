"""Calls a model with some of its submodules replaced, without modifying the model.

A generated module may embed the source below this docstring, which therefore must not import kernelgate.
"""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch


class ProxyChildren(collections.UserDict[str, Any]):
    """A view of `module._modules` that returns a child's proxy if it has one."""

    def __init__(self, module: torch.nn.Module, proxies: dict[int, Any]) -> None:
        self.data, self.proxies = module._modules, proxies

    def __getitem__(self, name: str) -> Any:
        return self.proxies.get(id(self.data[name]), self.data[name])


@functools.cache
def make_proxy_class(module_class: Any) -> Any:
    class Proxy(module_class):  # type: ignore[misc]
        __slots__ = ("_modules", "_proxied_module", "_replacement_call")
        __class__ = property(lambda self: module_class)

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return module_class(*args, **kwargs)

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return (self._replacement_call or super().__call__)(*args, **kwargs)

        def __getattr__(self, name: str) -> Any:
            return self._modules[name] if name in self._modules else super().__getattr__(name)

        # A hook may use its module as a dict key, so a proxy hashes and compares like the proxied module.
        def __hash__(self) -> int:
            return hash(self._proxied_module)

        def __eq__(self, other: object) -> bool:
            return other is self or other is self._proxied_module

    Proxy.__name__ = module_class.__name__
    return Proxy


def make_proxy_model(model: torch.nn.Module, calls: Mapping[Any, Callable[..., Any]]) -> Any:
    """Return a proxy of `model` in which calling a submodule that is a key of `calls` runs the mapped function.

    Those submodules and their ancestors get proxies that share their `__dict__`, so an attribute that is assigned
    through either object is visible through the other.
    """
    proxies: dict[int, Any] = {}
    visited = set()

    def visit_module(module: Any) -> bool:
        if module not in visited:  # A module may be shared, or may refer to its parent.
            visited.add(module)
            if module in calls or sum(map(visit_module, module.children())):
                proxy = proxies[id(module)] = object.__new__(make_proxy_class(module.__class__))
                object.__setattr__(proxy, "__dict__", vars(module))
                object.__setattr__(proxy, "_modules", ProxyChildren(module, proxies))
                object.__setattr__(proxy, "_replacement_call", calls.get(module))
                object.__setattr__(proxy, "_proxied_module", module)
        return id(module) in proxies

    return proxies[id(model)] if visit_module(model) else model

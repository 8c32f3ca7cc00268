"""Adapts Triton's interpreter to kernels that were written for GPUs, and adds a bounds check for the oracle."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import autotuner, interpreter


class OutOfBoundsStore(BaseException):
    """Not an `Exception`, so that the interpreter does not wrap it."""


def configure_interpreter() -> None:
    """Call this before importing any kernel."""
    np.seterr(all="ignore")
    # The interpreter has no libdevice.
    for name, function in {"rsqrt": lambda x: 1 / np.sqrt(x), "tanh": np.tanh}.items():

        def apply_function(x: tl.tensor, function: Any = function) -> tl.tensor:
            return tl.tensor(interpreter.TensorHandle(function(x.handle.data), x.dtype.scalar), x.type)

        setattr(libdevice, name, apply_function)

    # A float argument is a float32 tensor in a compiled kernel, but the interpreter leaves it a Python float.
    convert_argument, semantic = interpreter._implicit_cvt, interpreter.interpreter_semantic
    interpreter._implicit_cvt = lambda x: semantic.to_tensor(x) if isinstance(x, float) else convert_argument(x)

    # Autotuning needs a GPU's timer, so every kernel runs in its first configuration.
    initialize_autotuner = autotuner.Autotuner.__init__

    def keep_first_config(self: Any, *arguments: Any, **options: Any) -> None:
        initialize_autotuner(self, *arguments, **options)
        self.configs = self.configs[:1]

    autotuner.Autotuner.__init__ = keep_first_config

    # The interpreter patches triton.language on every call, which takes longer than a small kernel. Patch it once.
    interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: types.SimpleNamespace(restore=lambda: None)
    # These two changes save about half of the remaining time. Integer overflow is reported only in debug mode anyway.
    get_numpy_dtype = functools.cache(interpreter._get_np_dtype)
    interpreter._get_np_dtype = lambda dtype: get_numpy_dtype(tl.uint64 if dtype.scalar.is_ptr() else dtype.scalar)
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def iterate_tensors(*bounds: Any) -> Iterator[tl.tensor]:
    """Replaces `range` for a kernel that calls tensor methods on its loop variable, as compiled kernels can."""
    return map(interpreter.interpreter_semantic.to_tensor, range(*bounds))


@contextlib.contextmanager
def check_bounds() -> Iterator[None]:
    """Outside the tensors of a launch, a store raises `OutOfBoundsStore`, and a load returns NaN or a large integer."""
    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    launch, load, store = executor.__call__, builder.create_masked_load, builder.create_masked_store
    storages: list[torch.UntypedStorage] = []

    def record_storages(self: Any, *arguments: Any, **options: Any) -> None:
        storages[:] = [x.untyped_storage() for x in (*arguments, *options.values()) if torch.is_tensor(x)]
        launch(self, *arguments, **options)

    def find_violations(pointers: Any, mask: Any) -> np.ndarray:
        violations = np.broadcast_to(mask.data, pointers.data.shape).astype(bool)
        for storage in storages:
            violations &= pointers.data - np.uint64(storage.data_ptr()) >= storage.nbytes()
        return violations

    def load_checked(self: Any, pointers: Any, mask: Any, *arguments: Any, **options: Any) -> Any:
        violations = find_violations(pointers, mask)
        if not violations.any():
            return load(self, pointers, mask, *arguments, **options)
        valid = interpreter.TensorHandle(mask.data & ~violations, mask.dtype)
        result = load(self, pointers, valid, *arguments, **options)
        result.data[violations] = np.nan if result.data.dtype.kind == "f" else np.iinfo(result.data.dtype).max
        return result

    def store_checked(self: Any, pointers: Any, value: Any, mask: Any, *arguments: Any, **options: Any) -> Any:
        if find_violations(pointers, mask).any():
            raise OutOfBoundsStore
        return store(self, pointers, value, mask, *arguments, **options)

    with (
        mock.patch.object(executor, "__call__", record_storages),
        mock.patch.multiple(builder, create_masked_load=load_checked, create_masked_store=store_checked),
    ):
        yield

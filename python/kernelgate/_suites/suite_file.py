"""Imports a `.py` suite and collects the ops and kernels that it registers."""

from __future__ import annotations

from .._base.definitions import Kernel, Op, Suite
from .._base.errors import UsageError
from .._base.file_import import import_file
from .._torch_support.exceptions import describe_exception
from .._torch_support.patch_detection import PatchDetector
from .._torch_support.signatures import get_signature
from .registration import loading_suites, make_usage_error


def _validate_signature(kernel: Kernel, op: Op) -> None:
    assert kernel.function
    signature = get_signature(kernel.function)
    tensors = [*op.inputs, *(op.outputs if kernel.writes_outputs else ())]
    keywords = [*kernel.keywords, *(["state"] if kernel.setup else ())]
    try:
        if signature:
            signature.bind(*tensors, **dict.fromkeys(keywords))
    except TypeError as error:
        expected = ", ".join([*(tensor.name for tensor in tensors), *(f"{name}=" for name in keywords)])
        raise make_usage_error(f"'{kernel.name}' must take ({expected}): {error}", kernel.location) from None


def load_suite_file(path: str) -> Suite:
    suite = Suite(path)
    detector = PatchDetector()
    loading_suites.append(suite)
    try:
        import_file(path)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path}: {describe_exception(error)}") from None
    finally:
        loading_suites.pop()
    if not suite.ops and not suite.kernels:
        raise UsageError(f"{path}: registers nothing: use kg.op, @kg.reference or @kg.kernel")
    patched = detector.revert_patches()
    ops = {op.name: op for op in suite.ops}
    for kernel in suite.kernels:
        kernel.import_patches = patched
        if kernel.op in ops:
            _validate_signature(kernel, ops[kernel.op])
    return suite

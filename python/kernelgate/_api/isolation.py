"""`isolate=True`: runs a request in a worker process, so that a crash or a hang does not affect the caller."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping

import torch

from .. import _core
from .._base.definitions import Suite
from .._torch_support.module_state import freeze_parameters
from .._torch_support.reachability import find_reachable
from .request import Request
from .serialization import register_function_modules, save_by_value

# Passes the caller's sys.path, so that a module name resolves to the same file in both processes.
_WORKER_COMMAND = (
    "import sys; sys.path[:] = {!r}; from kernelgate._entry_points.worker import main; sys.exit(main(sys.argv[1:]))"
)
_worker_exit_stack = contextlib.ExitStack()
# Per thread, because a worker is killed when the thread that started it exits.
_thread_cache = threading.local()


def make_worker_pool(
    device: str,
    *,
    worker_count: int = 1,
    environment: Mapping[str, str] | None = None,
    forward_output: bool = True,
    python_config: Mapping[str, str] | None = None,
) -> _core.WorkerPool:
    """Return a pool of Python-hosted workers on `device`, which have this process's `sys.path`.

    `environment` overrides environment variables. With `forward_output`, the workers' output goes to `sys.stderr`.
    `python_config` is the "python" field of the config that the worker's `load_suites` reads.
    """
    argv = [sys.executable, "-c", _WORKER_COMMAND.format([str(entry) for entry in sys.path])]
    config = json.dumps({"device": device, "python": python_config})
    return _core.WorkerPool(argv, config, worker_count, dict(environment or {}), forward_output)


class _CachedWorker:
    """A worker that is kept between calls, because importing torch takes seconds."""

    def __init__(self, device: str) -> None:
        self.inherited_state = _get_inherited_state(device)
        # An unlinked file: only this user can open it, and a crash does not leave it behind.
        self.request_file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.request_file.close)
        path = f"/proc/{os.getpid()}/fd/{self.request_file.fileno()}"
        self.pool = make_worker_pool(device, python_config={"call": path})


def _get_inherited_state(device: str) -> object:
    """Return the state that a worker inherits when it starts. If that has changed, a cached worker is stale."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return device, os.getpid(), os.getcwd(), list(sys.path), variables


def run_isolated(request: Request) -> str:
    """Run `request` in a worker, and return the results as JSON text."""
    worker: _CachedWorker | None = vars(_thread_cache).pop("worker", None)
    if worker is None or worker.inherited_state != _get_inherited_state(request.device):
        worker = _CachedWorker(request.device)
    save_by_value(request, worker.request_file, [request], "isolate=True cannot send the call to a worker")
    worker.request_file.flush()
    results = worker.pool.run_ops(json.dumps(request.make_job()), float(request.options.get("timeout", 600)))
    worker.request_file.seek(0)
    worker.request_file.truncate()
    _thread_cache.worker = worker
    return results


def load_request_suite(path: str) -> Suite:
    """In the worker, return the suite of the request at `path`. The caller wrote that file, so it is trusted."""
    importlib.invalidate_caches()
    request: Request = torch.load(path, weights_only=False)
    register_function_modules(find_reachable(*request.get_functions()).functions)
    suite = request.make_suite()
    if not request.differentiates:
        _worker_exit_stack.enter_context(freeze_parameters(request.get_functions()))
    return suite

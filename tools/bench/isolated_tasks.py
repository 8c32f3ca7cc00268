"""Runs tasks one at a time in a worker process, and replaces the worker after a crash or a timeout."""

import atexit
import gc
import multiprocessing
import os
import resource
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

MAX_CPU_WORKER_BYTES = 8 << 30
atexit.register(gc.unfreeze)  # Extension modules report frozen objects as leaks.


class Failure(NamedTuple):
    verdict: str  # "crashed" or "timed_out"
    detail: str


def run_worker(function: Callable[[Any], Any], items: Sequence[Any], timeout: float, pipe: Connection) -> None:
    # Compilers and glibc report a mutant's errors on stderr.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if not torch.cuda.is_available():
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_CPU_WORKER_BYTES,) * 2)  # A mutant can compute any size.
    for item in items:
        # This timer counts CPU time, so that the load of the machine does not change a verdict.
        signal.setitimer(signal.ITIMER_PROF, timeout)
        try:
            pipe.send(function(item))
        except Exception:
            pipe.send(RuntimeError(traceback.format_exc()))
        if torch.cuda.is_initialized():
            try:
                torch.cuda.synchronize()
            except RuntimeError:  # A CUDA error is sticky, so the remaining items need a new process.
                return


def map_isolated(
    function: Callable[[Any], Any], items: Sequence[Any], device: str, timeout: float, batch_size: int | None = None
) -> Iterator[Any]:
    """Yield `function(item)` or a `Failure` for each item. A worker runs at most `batch_size` items.

    A process that has initialized CUDA cannot fork, so on a GPU `function` and `items` must be picklable.
    """
    context, index = multiprocessing.get_context("fork" if device == "cpu" else "forkserver"), 0
    multiprocessing.set_forkserver_preload(["torch", "triton"])
    gc.freeze()  # Otherwise a worker's garbage collector copies the pages of every imported module.
    while batch := items[index:][:batch_size]:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=run_worker, args=(function, batch, timeout, sender))
        worker.start()
        sender.close()
        try:
            for _ in batch:
                # A blocked worker uses no CPU time, so there is also a limit on the wall time.
                is_ready = receiver.poll(20 * timeout)
                result = receiver.recv() if is_ready else Failure("timed_out", f"blocked for {20 * timeout} s")
                if isinstance(result, RuntimeError):
                    raise result
                index += 1
                yield result
                if not is_ready:
                    break
        except EOFError:
            worker.join()
            if worker.exitcode:
                index += 1
                verdict = "timed_out" if worker.exitcode == -signal.SIGPROF else "crashed"
                yield Failure(verdict, f"the worker's exit code was {worker.exitcode}")
        finally:
            worker.kill()
            worker.join()

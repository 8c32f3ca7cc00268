"""Measures the CPU time and memory of a process tree through /proc."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from service_support import find_descendants, wait_until

POLL_SECONDS_PER_PROCESS, POLLS_PER_PROCESS_SCAN = 0.003, 8
IDLE_SECONDS = 0.3


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    tree_mib: float = 0  # The root's peak RSS plus the peak combined memory of its descendants.
    root_mib: float = 0  # The peak RSS of the root process: the driver, the server or the Python caller.
    has_start_up: bool = True


def read_mib_fields(process: int, file: str, *keys: str) -> list[float]:
    with contextlib.suppress(OSError, IndexError):  # The process has exited.
        text = Path(f"/proc/{process}/{file}").read_text()
        return [int(text.partition(f"\n{key}:")[2].split()[0]) / 1024 for key in keys]
    return [0] * len(keys)


def measure_combined_mib(process_tree: Sequence[int]) -> float:
    """Return the current memory of the processes, counting shared pages once. Takes milliseconds per process."""
    sizes = [
        read_mib_fields(process, "smaps_rollup", "Pss_Anon", "Pss_Shmem", "Rss", "Anonymous")
        for process in process_tree
    ]
    libraries = max((resident - anonymous for _, _, resident, anonymous in sizes), default=0)
    return libraries + sum(own + shared for own, shared, _, _ in sizes)


def read_cpu_seconds(process: int) -> float:
    """Return the CPU time of all threads, with a resolution of 10 ms, or 0 if the process has exited."""
    with contextlib.suppress(OSError):
        ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return 0


def read_main_thread_cpu_seconds(processes: Sequence[int]) -> float:
    """Return the summed CPU time of the main threads, with nanosecond resolution."""
    return sum(int(Path(f"/proc/{process}/schedstat").read_text().split()[0]) for process in processes) / 1e9


def wait_until_idle(root_pid: int) -> None:
    """Wait until no process in the tree has used CPU time, started or exited for IDLE_SECONDS."""

    def sample_cpu_seconds() -> dict[int, float]:
        return {process: read_cpu_seconds(process) for process in [root_pid, *find_descendants(root_pid)]}

    def is_idle() -> bool:
        before = sample_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return sample_cpu_seconds() == before

    wait_until(is_idle)


@contextlib.contextmanager
def monitor_processes(root_pid: int, others: Sequence[int] = ()) -> Iterator[Cost]:
    """Yield a Cost that is complete on exit. It omits each process's CPU time after the last poll."""
    cost, stop_event = Cost(), threading.Event()
    initial_cpu_seconds = {process: read_cpu_seconds(process) for process in [root_pid, *others]}
    final_cpu_seconds = dict(initial_cpu_seconds)

    def poll_usage() -> None:
        process_tree, descendants_mib = list(initial_cpu_seconds), measure_combined_mib(others)
        for poll_count in itertools.count(1):
            # VmHWM is each process's exact peak. Only the combined memory has to be sampled.
            own, *rest = (read_mib_fields(process, "status", "VmHWM")[0] for process in process_tree)
            cost.root_mib, descendants_mib = max(cost.root_mib, own), max([descendants_mib, *rest])
            cost.tree_mib = cost.root_mib + descendants_mib
            final_cpu_seconds.update(
                {process: spent for process in process_tree if (spent := read_cpu_seconds(process))}
            )
            if stop_event.wait(POLL_SECONDS_PER_PROCESS * len(process_tree)):
                return
            if poll_count % POLLS_PER_PROCESS_SCAN == 0:
                process_tree = [root_pid, *find_descendants(root_pid)]
                descendants_mib = max(descendants_mib, measure_combined_mib(process_tree[1:]))

    monitor_thread = threading.Thread(target=poll_usage)
    start = time.perf_counter()
    monitor_thread.start()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        stop_event.set()
        monitor_thread.join()
        cost.cpu_seconds = sum(final_cpu_seconds.values()) - sum(initial_cpu_seconds.values())


def measure_command(
    *command: object,
    exits: Sequence[int] = (0,),
    output: IO[bytes] | None = None,
    on_start: Callable[[int], None] = lambda process: None,
) -> Cost:
    """Run `command` and return its cost. Raise RuntimeError if its exit code is not in `exits`."""
    arguments = [str(word) for word in command]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(arguments, stdout=output or log, stderr=log)
        with monitor_processes(process.pid) as cost:
            on_start(process.pid)
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in exits:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 1500))
            last = log.read().decode(errors="replace")
            raise RuntimeError(f"{' '.join(arguments)} exited with {process.returncode}:\n{last}")
    cost.cpu_seconds = usage.ru_utime + usage.ru_stime
    return cost

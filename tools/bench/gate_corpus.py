"""Counts the wrong verdicts of the gate, `assert_close` and `allclose` on the corpus.

Processes that share a GPU are time-sliced, so each synchronization in the gate waits for a slice of every other
process. The first phase compiles kernels and runs the subprocess tasks on all cores. The second evaluates the Python
kernels in at most MAX_GPU_PROCESSES processes.
"""

import collections
import contextlib
import functools
import multiprocessing
import multiprocessing.connection
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from corpus import ENTRIES, Entry, judges, suites

FIRST_SEED = 200
PYTHON, NATIVE = "PyTorch and Triton", "C++ and CUDA"
GATE = "kernelgate"
MAX_GPU_PROCESSES = 3


class Result(NamedTuple):
    group: str
    judge: str
    kernel: str
    right: bool
    seed: int
    judgement: judges.Judgement

    @property
    def is_misjudged(self) -> bool:
        return not self.judgement.matches_label(self.right)


class Task(NamedTuple):
    run: Callable[[int], list[Result]]
    seeds: range


# The tasks that one process runs sequentially.
TaskQueue = list[Task]


def evaluate_entry(entry: Entry, device: str, seed: int) -> list[Result]:
    try:
        found = {GATE: judges.run_gate(entry, seed, device), **judges.run_peers(entry, seed, device)}
    except Exception as error:
        found = {GATE: judges.Judgement("not judged", repr(error))}
    return [Result(PYTHON, judge, entry.name, entry.right, seed, judgement) for judge, judgement in found.items()]


def compile_entry(entry: Entry, device: str, seed: int) -> list[Result]:
    """Fill Triton's disk cache. Errors are ignored here and reported when the kernel is evaluated."""
    with contextlib.suppress(Exception):
        judges.compute_outputs(entry, entry.make_candidate(), entry.draw_inputs(device), seed)
    return []


def evaluate_suite(build: Path, config: str, device: str, seed: int) -> list[Result]:
    return [
        Result(
            NATIVE,
            GATE,
            f"native/{row['op']}/{row['kernel']}",
            suites.is_right(row),
            seed,
            judges.Judgement(row["verdict"], row["detail"]),
        )
        for row in suites.run_suite(build, device, config, "--seed", seed, *suites.LABELLED_CONFIGS[config])
    ]


def plan_phases(build: Path, device: str, seeds: range, jobs: int, only: str) -> list[list[TaskQueue]]:
    entries = [entry for entry in ENTRIES.values() if device in entry.devices and re.search(only, entry.name)]
    for package, count in collections.Counter(entry.missing_package for entry in entries).items():
        if package:
            print(f"skipped: {count} kernels that need {package}")
    entries = [entry for entry in entries if not entry.missing_package]
    # If --budget ends the run early, the evaluated entries are a random sample.
    random.Random(FIRST_SEED).shuffle(entries)

    def make_task(action: Callable[..., list[Result]], entry: Entry, seeds: range) -> Task:
        return Task(functools.partial(action, entry, device), seeds)

    def distribute_tasks(tasks: list[Task], count: int) -> list[TaskQueue]:
        return [tasks[first::count] for first in range(min(count, len(tasks)))]

    # Crashes and hangs do not depend on the seed, so they run once.
    subprocess_tasks = [make_task(evaluate_entry, entry, seeds[:1]) for entry in entries if entry.fatal]
    for config in suites.LABELLED_CONFIGS if re.search(only, "native") else ():
        run = functools.partial(evaluate_suite, build, config, device)
        subprocess_tasks += [
            Task(run, range(seed, seed + 1)) for seed in (seeds[:1] if config == "fatal.yaml" else seeds)
        ]
    entries = [entry for entry in entries if not entry.fatal]
    compiling = [make_task(compile_entry, entry, seeds[:1]) for entry in entries if "cpu" not in entry.devices]
    judging = [make_task(evaluate_entry, entry, seeds) for entry in entries]
    return [
        distribute_tasks(subprocess_tasks + compiling, jobs),
        distribute_tasks(judging, min(jobs, MAX_GPU_PROCESSES) if device == "cuda" else jobs),
    ]


def run_task_queue(queue: TaskQueue, pipe: multiprocessing.connection.Connection, deadline: float) -> None:
    torch.set_num_threads(1)
    for task in queue:
        if time.monotonic() < deadline:
            pipe.send([result for seed in task.seeds for result in task.run(seed)])


def run_task_queues(queues: list[TaskQueue], deadline: float) -> Iterator[list[Result]]:
    context, running = multiprocessing.get_context("fork"), {}
    for queue in queues:
        receiver, sender = context.Pipe(duplex=False)
        running[receiver] = context.Process(target=run_task_queue, args=(queue, sender, deadline), daemon=True)
        running[receiver].start()
        sender.close()
    # Running tasks get 10 more seconds to finish, so that they do not orphan their workers.
    while running and (ready := multiprocessing.connection.wait(list(running), deadline + 10 - time.monotonic())):
        for pipe in (pipe for pipe in list(running) if pipe in ready):
            try:
                yield pipe.recv()
            except EOFError:
                process = running.pop(pipe)
                process.join()
                if process.exitcode:
                    print(f"a task process exited with code {process.exitcode}", flush=True)
    for process in running.values():
        process.kill()


def format_result(result: Result) -> str:
    label, detail = "right" if result.right else "wrong", " ".join(result.judgement.detail.split())
    return f"{result.kernel} ({label}): {result.judgement.verdict} on seed {result.seed}. {detail[:400]}"


def collect_results(phases: list[list[TaskQueue]], timeout: float) -> tuple[list[Result], bool]:
    """Return the results, and whether every task finished within `timeout` seconds."""
    start, results, is_complete = time.monotonic(), [], True
    for queues in phases:
        finished = 0
        for found in run_task_queues(queues, start + timeout):
            finished += 1
            results += found
            if misjudged := [result for result in found if result.judge == GATE and result.is_misjudged]:
                print(format_result(misjudged[0]), flush=True)
        task_count = sum(map(len, queues))
        print(f"{finished} of {task_count} tasks done at {time.monotonic() - start:.0f} s", flush=True)
        is_complete &= finished == task_count
    return results, is_complete


def format_misjudged_count(results: list[Result]) -> str:
    missed = [result for result in results if result.is_misjudged]
    kernels, missed_kernels = {result.kernel for result in results}, {result.kernel for result in missed}
    return f"{len(missed_kernels)} of {len(kernels)} ({len(missed)} of {len(results)} runs)"


def report_accuracy(build: Path, device: str, seeds: int, jobs: int, only: str, timeout: float) -> bool:
    results, is_complete = collect_results(
        plan_phases(build, device, range(FIRST_SEED, FIRST_SEED + seeds), jobs, only), timeout
    )
    print(f"Over {seeds} seeds. A kernel counts once per dtype, and as misjudged if it is on any seed.")
    print(f"{'kernels':<20}{'judge':<14}{'right, but rejected':<34}wrong, but passed")
    for group, judge in sorted({(result.group, result.judge) for result in results}, reverse=True):
        own = [result for result in results if (result.group, result.judge) == (group, judge)]
        right, wrong = (
            format_misjudged_count([result for result in own if result.right == label]) for label in (True, False)
        )
        print(f"{group:<20}{judge:<14}{right:<34}{wrong}")
    misjudged = collections.Counter(result.kernel for result in results if result.judge == GATE and result.is_misjudged)
    for kernel, count in misjudged.items():
        print(f"misjudged on {count} of {seeds} seeds: {kernel}")
    return is_complete and not misjudged

"""Measures the gate's cost and crash recovery. Each part prints figures and returns whether they meet the target."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from corpus import faults, suites

import kernelgate as kg

MEBI = 2**20
TIME_TARGET_MS = 5
MEMORY_TARGET = 4.35

Part = Callable[[Path, str], bool]


def require_gpu(part: Part) -> Part:
    def run_or_skip(build: Path, device: str) -> bool:
        if device == "cuda":
            return part(build, device)
        print("skipped: needs a GPU")
        return True

    return run_or_skip


def check_elementwise(elements: int, seed: int, device: str) -> None:
    x = kg.random((elements // 1024, 1024), torch.float32)
    row = kg.check(
        faults.compute_reference, lambda a, b: torch.addcmul(a, a, b), inputs=[x, x], seed=seed, device=device
    )
    if row.verdict != "correct":
        raise RuntimeError(f"{row.verdict}: {row.detail}")


def time_python_gate_ms(device: str) -> float:
    times = []
    for seed in range(55):
        start = time.perf_counter()
        check_elementwise(MEBI, seed, device)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[5:])


def time_worker_gate_ms(build: Path, device: str) -> float:
    """Return the marginal time per case, which excludes the worker's start-up."""

    def time_run(cases: int) -> float:
        with tempfile.TemporaryDirectory() as directory:
            config = Path(directory) / "cost.yaml"
            # The kernel of op `sweep` crashes only if n is a multiple of 10.
            config.write_text(f"ops: {{sweep: {{axes: {{n: {[MEBI + 10 * case for case in range(cases)]}}}}}}}")
            start = time.perf_counter()
            rows = suites.run_suite(build, device, config, "--checks", "correctness")
            elapsed = time.perf_counter() - start
        if [row["verdict"] for row in rows] != ["correct"] * cases:
            raise RuntimeError(f"not all correct: {rows[0]}")
        return elapsed

    few, more = 5, 400 if device == "cuda" else 40
    start_up = min(time_run(few) for _ in range(2))
    return 1e3 * (time_run(few + more) - start_up) / more


def measure_cost(build: Path, device: str) -> bool:
    in_worker, in_python = time_worker_gate_ms(build, device), time_python_gate_ms(device)
    print(f"whole gate, 1M float32 elements, two inputs: {in_worker:.2f} ms a case in a warm worker")
    print(f"the same through kg.check: {in_python:.2f} ms (median of 50)")
    if device != "cuda":
        return True
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    check_elementwise(64 * MEBI, 0, device)
    case_bytes = 3 * 4 * 64 * MEBI
    allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    print(
        f"peak memory at 64M elements: {allocated / MEBI:.0f} MiB, {allocated / case_bytes:.2f}× the case's inputs and "
        f"outputs ({reserved / case_bytes:.2f}× reserved by torch's allocator)"
    )
    torch.cuda.empty_cache()
    return in_worker <= TIME_TARGET_MS and allocated <= MEMORY_TARGET * case_bytes


def get_detail_summary(row: dict[str, Any]) -> str:
    return str(row["detail"]).partition("\n")[0]


@require_gpu
def check_index_overflow(build: Path, device: str) -> bool:
    verdicts = []
    for extra in ([], ["--stress"]):
        for row in suites.run_suite(build, device, "index.yaml", "--checks", "correctness", *extra):
            print(
                f"{row['kernel']}, {'with' if extra else 'without'} --stress: {row['verdict']}.",
                get_detail_summary(row),
            )
            for result in row["stress"]:
                print(f"    {result['name']}: {result['verdict']}. {get_detail_summary(result)}")
            verdicts.append(row["verdict"])
    return verdicts[:3] == ["correct"] * 3 and verdicts[3] in ("wrong", "crashed")


def check_crash_sweep(build: Path, device: str) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        verdicts, expected = suites.run_crash_sweep(build, device, Path(directory), cases=200)
    matching = sum(actual == expected_verdict for actual, expected_verdict in zip(verdicts, expected, strict=False))
    print(f"{matching} of {len(expected)} rows have the right verdict; {verdicts.count('crashed')} crashed")
    return bool(verdicts == expected)


@require_gpu
def check_sanitizer_replay(build: Path, device: str) -> bool:
    (row,) = suites.run_suite(build, device, "overrun.yaml", "--checks", "correctness")
    print(f"{row['kernel']}: {row['verdict']}. {get_detail_summary(row)}")
    command = f"compute-sanitizer --print-limit 1 {row['replay']}"
    print(f"$ {command}", flush=True)
    done = subprocess.run(
        ["sh", "-c", f'PATH="$0:$PATH"; {command}', build / "bin"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    lines = done.stdout.splitlines()
    found = next((at for at, line in enumerate(lines) if "Invalid __global__ write" in line), None)
    print("\n".join(line[:160] for line in (lines[-20:] if found is None else lines[found : found + 5])))
    return found is not None and "store_zero" in done.stdout

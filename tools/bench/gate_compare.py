"""Times the gate's comparison of 64M float32 values beside a copy and `torch.testing.assert_close`."""

import json
import statistics
import subprocess
import time
from pathlib import Path

import torch


def time_assert_close_ms(shape: list[int], device: str) -> float:
    reference = torch.randn(shape, device=device).tanh()
    candidate = reference.clone()
    times = []
    for _ in range(11):
        start = time.perf_counter()
        torch.testing.assert_close(candidate, reference)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def report_comparison_speed(build: Path, device: str) -> bool:
    output = subprocess.run([build / "bin" / "gate_compare", device], check=True, stdout=subprocess.PIPE).stdout
    print(f"{'shape':>18} {'compare':>9} {'copy':>9} {'of copy':>8} {'assert_close':>13} {'ratio':>6} {'extra':>8}")
    met = True
    for row in json.loads(output):
        # The comparison reads two tensors; a copy reads one and writes one.
        share = row["copy_ms"] / row["compare_ms"]
        peer = time_assert_close_ms(row["shape"], device)
        met &= share >= 0.85 and peer >= 6 * row["compare_ms"] and row["extra_bytes"] < 0.01 * row["tensor_bytes"]
        print(
            f"{row['shape']!s:>18} {row['compare_ms']:6.3f} ms {row['copy_ms']:6.3f} ms {share:8.0%}"
            f" {peer:10.3f} ms {peer / row['compare_ms']:5.1f}x {row['extra_bytes']:6} B"
        )
    return met

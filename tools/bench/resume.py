#!/usr/bin/env python3
"""Kills a run with SIGKILL at random moments, resumes it each time, and checks that no finished row is lost or changed.

Also measures what saving the rows costs, and how long a run takes to pick them up again.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench_support import KERNELGATE

Rows = dict[int, dict[str, Any]]


def make_command(directory: Path, cases: int, device: str) -> list[str]:
    # All cases have the same size, so any growth in the cost per case comes from the driver.
    op = {"dtype": "float32", "axes": {"rows": [4] * cases, "cols": 8}, "kernels": ["vectorized"]}
    config = directory / f"{cases}.yaml"
    config.write_text(json.dumps({"device": device, "warmup": 1, "repeats": 8, "cache": "warm", "ops": {"add": op}}))
    return [str(KERNELGATE), "run", str(config), "--format", "json"]


def read_saved_rows(out: Path) -> Rows:
    journal = out / "journal.jsonl"
    whole_lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    rows = [entry["row"] for entry in map(json.loads, whole_lines) if "row" in entry]
    by_case = {row["case"]: row for row in rows}
    if len(by_case) < len(rows):
        sys.exit("the journal contains two rows for one case")
    return by_case


def get_journal_size(out: Path) -> int:
    journal = out / "journal.jsonl"
    return journal.stat().st_size if journal.exists() else 0


def time_command(command: list[str]) -> tuple[float, list[dict[str, Any]]]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"exit {done.returncode}: {done.stderr}")
    return time.perf_counter() - started, json.loads(done.stdout)["rows"]


def kill_and_resume(directory: Path, kills: int, device: str, seed: int) -> None:
    generator = random.Random(seed)
    cases = 100
    command = make_command(directory, cases, device)
    start_up, _ = time_command([*command, "--case-indices", "0"])
    kill_count = with_rows_saved = runs = checked = 0
    while kill_count < kills:
        runs += 1
        out = directory / f"run-{runs}"
        resume = [*command, "--out", str(out), "--resume"]
        seen: Rows = {}
        while kill_count < kills:
            # 25% of the kills occur during start-up, and the others shortly after the first new row.
            kill_at_size = 0 if generator.random() < 0.25 else get_journal_size(out) + generator.randint(1, 30_000)
            with subprocess.Popen(resume, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
                while driver.poll() is None and get_journal_size(out) < kill_at_size:
                    time.sleep(0.0005)
                time.sleep(generator.uniform(0, 0.01 if kill_at_size else start_up))
                driver.kill()
            current_rows = read_saved_rows(out)
            if any(current_rows.get(case) != row for case, row in seen.items()):
                sys.exit(f"kill {kill_count + 1} lost or changed a finished row")
            if (out / "results.json").exists():
                json.loads((out / "results.json").read_text())
            seen = current_rows
            if driver.returncode == 0:
                break
            if driver.returncode != -9:
                sys.exit(f"a resumed run ended with {driver.returncode}")
            kill_count += 1
            with_rows_saved += bool(seen)
        _, rows = time_command(resume)
        if [row["case"] for row in rows] != list(range(cases)) or any(rows[i] != row for i, row in seen.items()):
            sys.exit("the results do not have each saved row once, unchanged and in order")
        checked += len(seen)
    print(f"{kill_count} kills in {runs} runs of {cases} rows ({with_rows_saved} with rows saved):", end=" ")
    print(f"all {checked} saved rows came through unchanged, and every row is there once")


def measure_journal_cost(directory: Path, sizes: list[int], device: str) -> None:
    for cases in sizes:
        command = make_command(directory, cases, device)
        journal_command = [*command, "--out", str(directory / f"cost-{cases}"), "--resume"]
        plain, saved, resumed = (
            time_command(command)[0],
            time_command(journal_command)[0],
            time_command(journal_command)[0],
        )
        print(f"{cases} cases: {plain:.2f} s; with --out {saved:.2f} s; resumed with nothing left {resumed:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument(
        "--cost", type=int, nargs="*", default=[], metavar="CASES", help="also time runs of these sizes"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.kills > 0:
            kill_and_resume(Path(directory), options.kills, options.device, options.seed)
        measure_journal_cost(Path(directory), options.cost, options.device)


if __name__ == "__main__":
    main()

"""Runs the C++ and CUDA suites through the `kernelgate` command."""

import json
import subprocess
from pathlib import Path

from .judges import FATAL_TIMEOUT_S

NATIVE_DIRECTORY = Path(__file__).parent / "native"

# The configs whose kernels are labelled, and the options that each needs.
LABELLED_CONFIGS = {
    "values.yaml": ["--checks", "correctness"],
    "timed.yaml": [],
    "fatal.yaml": ["--checks", "correctness", "--timeout", FATAL_TIMEOUT_S],
}


def run_suite(build, device, config, *options):
    """Run `config` with the corpus suite for `device`, and return the rows."""
    suite = build / "lib" / f"libcorpus_{device}.so"
    command = [build / "bin" / "kernelgate", "run", NATIVE_DIRECTORY / config, "--suite", suite, "--device", device]
    done = subprocess.run([*map(str, [*command, *options]), "--format", "json"], capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(f"{config}: exit {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)["rows"]


def is_right(row):
    return row["kernel"].startswith("right_")


def run_crash_sweep(build, device, directory, cases):
    """Run a sweep in which every tenth case crashes. Return the actual and the expected verdicts."""
    config = directory / "sweep.yaml"
    sizes = range(1001, 1001 + cases)
    config.write_text(json.dumps({"ops": {"sweep": {"axes": {"n": list(sizes)}}}}))
    rows = run_suite(build, device, config, "--checks", "correctness")
    return [row["verdict"] for row in rows], ["correct" if n % 10 else "crashed" for n in sizes]

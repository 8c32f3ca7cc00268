import json
import os
import subprocess
import textwrap

import pytest

DEFINITION = {
    "name": "triple",
    "axes": {"n": {"type": "var"}},
    "inputs": {"a": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(a):\n    return a * 3\n",
}
WORKLOAD = {"axes": {"n": 1024}, "inputs": {"a": {"type": "random"}}}
PROBLEM = {"definition": "definition.json", "workloads": "workloads.jsonl", "candidates": ["candidate.py"]}


class SandboxError(Exception):
    """The error reply of sandbox_shell: its kind, and then its message."""


class SandboxShell:
    """Drives a SandboxClient through sandbox_shell.cpp."""

    def __init__(self, program, log, device="cpu", prefix=(), env=None, **settings):
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [*prefix, program, device, json.dumps(settings, default=str)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
            )

    def __call__(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.log.read_text()[-2000:]
        reply = json.loads(line)
        if "error" in reply:
            raise SandboxError(f"{reply['kind']}: {reply['error']}")
        return reply["result"]

    def begin_evaluation(self, candidate):
        files = {"definition.json": json.dumps(DEFINITION), "workloads.jsonl": json.dumps(WORKLOAD)}
        self("begin", files | {"candidate.py": candidate}, {"problem": PROBLEM})

    def run_job(self, timeout=60, **fields):
        job = {"op": "triple", "axes": {"n": 1024}, "kernels": ["candidate"], "performance": False}
        (row,) = self("run", job | fields, timeout)
        return row

    def evaluate_candidate(self, body="", **options):
        """Return the row of a candidate that executes `body` and then returns the correct result."""
        body = textwrap.indent(textwrap.dedent(body), "    ")
        self.begin_evaluation(f"import os, socket, subprocess, sys, time\ndef run(a):\n{body}\n    return a * 3\n")
        row = self.run_job(**options)
        self("end")
        return row

    def close(self):
        self.process.stdin.close()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture(scope="session")
def sandbox_error():
    return SandboxError


@pytest.fixture(scope="module")
def open_sandbox(build, tmp_path_factory):
    shells = []

    def start_shell(**options):
        shells.append(SandboxShell(build / "bin/sandbox_shell", tmp_path_factory.mktemp("sandbox") / "log", **options))
        return shells[-1]

    yield start_shell
    for shell in shells:
        shell.close()

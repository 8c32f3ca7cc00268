"""Runs the service's client as a subprocess."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "tools/plugin/skills/kernelgate/scripts/kernelgate_client.py"
DEFINITION = {
    "axes": {"n": {"type": "var"}},
    "inputs": {"a": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(a):\n    return a * 3\n",
}
WORKLOADS = [{"axes": {"n": size}, "inputs": {"a": {"type": "random"}}} for size in (256, 1000)]


class ClientRunner:
    def __init__(self, directory, url, token_file):
        self.directory = directory
        self.environment = os.environ | {"EVALUATION_URL": url, "EVALUATION_CAPABILITY_FILE": str(token_file)}
        self.write_file("definition.json", json.dumps(DEFINITION))
        self.write_file("workloads.jsonl", "\n".join(map(json.dumps, WORKLOADS)))
        self.write_file("candidate.py", "def run(a):\n    return a + a + a\n")

    def write_file(self, name, text, encoding="utf-8"):
        (self.directory / name).write_bytes(text.encode(encoding))

    def start_process(self, *arguments):
        # -I and -S hide site-packages, so the client can import only the standard library.
        command = [sys.executable, "-I", "-S", SCRIPT, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.directory, env=self.environment, text=True, **pipes)

    def __call__(self, *arguments, exit=0):
        """Run the client, assert the exit code, and return its single line of output parsed as JSON."""
        process = self.start_process(*arguments)
        line, self.stderr = process.communicate(timeout=300)
        assert (process.returncode, line.count("\n")) == (exit, 1), line + self.stderr
        return json.loads(line)

    def submit_problem(self, command, *arguments, exit=0, candidate=("--triton", "candidate.py")):
        problem = ("--definition", "definition.json", "--workloads", "workloads.jsonl", "--poll-interval", 0.05)
        return self(command, *problem, *candidate, *arguments, exit=exit)

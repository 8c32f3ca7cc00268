"""Starts and calls a server on 127.0.0.1, for the service's benchmarks and tests."""

from __future__ import annotations

import collections
import contextlib
import http.client
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

TERMINAL = ("completed", "failed", "timed_out")
NO_QUOTAS = ("--per-minute", 1_000_000, "--per-caller", 1000, "--per-session", 1000)
RIGHT = "def run(a):\n    return 3 * a\n"
WRONG = "def run(a):\n    b = a * 3\n    b[-7:] = 0\n    return b\n"
# Callers replace FACTOR with a number, and SALT with a unique string to miss Triton's cache.
TRITON = """\
import torch
import triton
import triton.language as tl

@triton.jit
def scale_SALT(a, b, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(b + at, tl.load(a + at, mask=at < n) * FACTOR, mask=at < n)

def run(a):
    b = torch.empty_like(a)
    scale_SALT[(triton.cdiv(a.numel(), 1024),)](a, b, a.numel(), BLOCK=1024)
    return b
"""


def make_request_body(candidate: str | None = RIGHT, sizes: Sequence[int] = (256,), **fields: Any) -> dict[str, Any]:
    """Return a request body. `reference=` replaces the default `a * 3`. None omits a reference or a candidate."""
    definition = {"axes": {"n": {"type": "var"}}, "inputs": {"a": {"shape": ["n"], "dtype": "float32"}}}
    reference = fields.pop("reference", "def run(a):\n    return a * 3\n")
    return {
        "definition": definition | ({"reference": reference} if reference else {}),
        "workloads": [{"axes": {"n": size}, "inputs": {"a": {"type": "random"}}} for size in sizes],
        **({"triton_code": candidate} if candidate else {}),
        **fields,
    }


def wait_until(condition: Callable[[], T | None], seconds: float = 120) -> T:
    """Poll `condition` and return its first truthy result. Raise TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {seconds} s")
        time.sleep(0.02)
    return found


def find_descendants(process: int) -> list[int]:
    children = collections.defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            children[int(stat.read_text().rpartition(")")[2].split()[1])].append(int(stat.parent.name))
    process_tree = [process]
    for member in process_tree:
        process_tree.extend(children[member])
    return process_tree[1:]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Service:
    """A `kernelgate serve` process and its HTTP client. A restarted server uses the same port."""

    def __init__(self, program: Path, state: Path, *options: object) -> None:
        self.state, self.port = state, 0
        self.log = state.with_name(state.name + ".log")
        self.token_file = state / "callers/default.token"
        self._command = [str(program), "serve", "--state", str(state)]
        self._options = [*map(str, options), *(() if "--device" in options else ("--device", "cpu"))]

    def start_server(self, wait: bool = True) -> None:
        with self.log.open("a") as log:
            command = [*self._command, *self._options, "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        lines = [self.process.stdout.readline() for _ in range(2)]
        if not all(lines):
            raise RuntimeError(f"the server did not start:\n{self.log.read_text()}")
        self.exports = dict(shlex.split(line)[1].split("=", 1) for line in lines)
        self.url = self.exports["EVALUATION_URL"]
        self.port = int(self.url.rpartition(":")[2])
        self.token = self.token_file.read_text().strip()

    def stop_server(self, signal_number: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            assert self.process.stdout
            self.process.stdout.close()

    def kill_worker_process(self, process: int) -> bool:
        """Send SIGKILL to `process`. Return False, without a signal, if it is not a descendant of the server."""
        if process not in find_descendants(self.process.pid):
            return False
        try:
            os.kill(process, signal.SIGKILL)
        except ProcessLookupError:
            return False
        return True

    def run_subcommand(self, *arguments: str) -> str:
        return subprocess.run([*self._command, *arguments], check=True, capture_output=True, text=True).stdout

    def add_caller(self, name: str, kind: str = "trial") -> str:
        """Register a caller of the class `kind`, and return its token."""
        line = self.run_subcommand("add-caller", name, "--class", kind)
        return Path(shlex.split(line)[1].partition("=")[2]).read_text().strip()

    def send_request(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
    ) -> Reply:
        """Send a request. A dict or list `body` is sent as JSON. `token=""` omits the Authorization header."""
        token = self.token if token is None else token
        request_headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)) as connection:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, (dict, list)) else body, request_headers
            )
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def submit_evaluation(self, body: Any, route: str = "/evaluations", **options: Any) -> Any:
        reply = self.send_request("POST", route, body, **options)
        if reply.status not in (200, 202):
            raise RuntimeError(f"{reply.status}: {reply.text}")
        return reply.json

    def get_evaluation(self, resource: Any, part: str = "", token: str | None = None) -> Any:
        return self.send_request("GET", f"/evaluations/{resource['evaluation_id']}{part}", token=token).json

    def wait_for_evaluation(self, resource: Any, token: str | None = None) -> Any:
        def get_if_finished() -> Any:
            latest = self.get_evaluation(resource, token=token)
            return latest if latest["state"] in TERMINAL else None

        return resource if resource["state"] in TERMINAL else wait_until(get_if_finished)

    def run_evaluation(self, body: Any, route: str = "/evaluations", token: str | None = None, **options: Any) -> Any:
        """Submit `body`, and return the evaluation when it has reached a terminal state."""
        return self.wait_for_evaluation(
            self.submit_evaluation(body, f"{route}?wait_seconds=60", token=token, **options), token
        )

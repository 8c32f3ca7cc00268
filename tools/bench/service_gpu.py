"""The service with Triton candidates on a GPU."""

import json
import os
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from service_support import TRITON, Service, make_request_body

SIZE = 1 << 20
SCRIPT = f"""
import triton.testing

a = torch.randn({SIZE}, device="cuda")
torch.testing.assert_close(run(a), a * 3)
print(triton.testing.do_bench(lambda: a * 3) / triton.testing.do_bench(lambda: run(a)))
"""


def _make_uncached_kernel(factor: int = 3) -> str:
    return TRITON.replace("FACTOR", str(factor)).replace("SALT", uuid.uuid4().hex)


def _run_client(service: Service, *arguments: str, candidate: str = "") -> tuple[int, Any, float]:
    """Run the client, and return its exit code, its parsed output and its wall time in seconds."""
    (script,) = Path(__file__).parents[1].glob("plugin/skills/*/scripts/*.py")
    command = [sys.executable, str(script), *arguments]
    body = make_request_body(candidate, [SIZE])
    files = {
        "definition": json.dumps(body["definition"]),
        "workloads": json.dumps(body["workloads"]),
        "triton": candidate,
    }
    for flag, text in files.items() if candidate else ():
        (service.state.parent / flag).write_text(text)
        command += [f"--{flag}", str(service.state.parent / flag)]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | service.exports, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout), time.perf_counter() - start


def check_client_commands(service: Service) -> bool:
    """every client command returns the expected exit code for a correct and a wrong Triton kernel"""
    right, wrong = _make_uncached_kernel(), _make_uncached_kernel(2)
    met = True

    def expect_exit_code(code: int, name: str, *arguments: str, candidate: str = "") -> Any:
        nonlocal met
        found, reply, seconds = _run_client(service, *arguments, candidate=candidate)
        print(f"{' '.join(arguments)[:50]:50} {name:6} exit {found}  {seconds:5.2f} s", flush=True)
        if found != code:
            met = False
            print(f"expected exit {code}: {json.dumps(reply)}")
        return reply

    expect_exit_code(0, "", "version")
    expect_exit_code(0, "right", "verify", candidate=right)
    rejected = expect_exit_code(1, "wrong", "benchmark", candidate=wrong)
    expect_exit_code(0, "right", "profile", candidate=right)
    checks = ("--checks", "compile", "correctness", "performance", "profile", "--profile-mode", "trace")
    submitted = expect_exit_code(0, "right", "evaluate", "--no-wait", *checks, candidate=right)
    expect_exit_code(0, "right", "progress", submitted["evaluation_id"])
    timing = expect_exit_code(0, "right", "get", submitted["evaluation_id"])["result"]["performance"]
    expect_exit_code(1, "wrong", "get", rejected["evaluation_id"])
    print("right:", json.dumps(timing))
    print("wrong:", [failure["detail"] for failure in rejected["result"]["correctness"]["data"]["failures"]])
    return met and rejected["result"]["performance"]["status"] == "skipped"


def _run_script(directory: Path) -> float:
    (directory / "fresh.py").write_text(_make_uncached_kernel() + SCRIPT)
    start = time.perf_counter()
    environment = os.environ | {"TRITON_CACHE_DIR": str(directory / "triton-cache")}
    subprocess.run(
        [sys.executable, str(directory / "fresh.py")], env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def measure_turnaround(service: Service) -> bool:
    """a new kernel is verified and timed 5 times faster than by a fresh script with assert_close and do_bench"""
    # Not counted: the first run builds Triton's helper modules, which a user's cache would already contain.
    print(f"the script with an empty cache: {_run_script(service.state.parent):.2f} s", flush=True)
    by_script, by_client = [], []
    for _ in range(3):
        code, reply, seconds = _run_client(service, "benchmark", candidate=_make_uncached_kernel())
        if code != 0:
            print(json.dumps(reply))
            return False
        by_client.append(seconds)
        # Let the server finish starting its next worker, which would otherwise compete with the script.
        time.sleep(1.5)
        by_script.append(_run_script(service.state.parent))
        print(
            f"client {seconds:.2f} s ({reply['created_at']} to {reply['finished_at']}), script {by_script[-1]:.2f} s",
            flush=True,
        )
    ratio = statistics.median(by_script) / statistics.median(by_client)
    print(f"{ratio:.1f} times faster, by medians")
    return ratio >= 5

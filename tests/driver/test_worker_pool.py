"""`_core.WorkerPool`, through which the matrix and `isolate=True` use the C++ pool."""

import contextlib
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from kernelgate._api.isolation import make_worker_pool

FUNCTIONS = """
import os, pathlib, time
from kernelgate import _core

def get_pid(_):
    return os.getpid()

def wait_for_peer(paths):
    _core.report_stage("wait")
    pathlib.Path(paths[0]).touch()
    while not pathlib.Path(paths[1]).exists():
        time.sleep(0.01)
    return os.environ["POOL_TEST_VARIABLE"]

def abort_in_stage(stage):
    if stage:
        _core.report_stage(stage)
    print("last output")
    os.abort()
"""


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    directory = tmp_path_factory.mktemp("functions")
    (directory / "pool_functions.py").write_text(FUNCTIONS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        pool = make_worker_pool("cpu", worker_count=2, environment={"POOL_TEST_VARIABLE": "set"}, forward_output=False)
    with contextlib.closing(pool):
        pool.start_workers()
        yield pool


def call_function(pool, function, argument=None, timeout=60):
    (outcome,) = pool.call_functions([(0, f"pool_functions:{function}", json.dumps(argument))], timeout)
    return outcome


def test_calls_run_in_parallel(pool, tmp_path):
    paths = [str(tmp_path / "first"), str(tmp_path / "second")]
    calls = [(index, "pool_functions:wait_for_peer", json.dumps(paths[::step])) for index, step in enumerate((1, -1))]
    assert [(outcome.verdict, outcome.result) for outcome in pool.call_functions(calls, 60)] == [("", '"set"')] * 2


def test_process_persists_between_calls_and_after_exception(pool):
    pid = call_function(pool, "get_pid").result
    raised = call_function(pool, "wait_for_peer", [])
    assert (raised.verdict, raised.stage) == ("harness_error", "wait")
    assert "IndexError" in raised.detail
    assert call_function(pool, "get_pid").result == pid


@pytest.mark.parametrize(("stage", "verdict"), [("build", "crashed"), ("", "harness_error")])
def test_crash_reports_last_stage_signal_and_output(pool, stage, verdict):
    outcome = call_function(pool, "abort_in_stage", stage)
    assert (outcome.verdict, outcome.stage, outcome.signal) == (verdict, stage, signal.SIGABRT)
    assert outcome.output == "last output"


def test_timeout_reports_last_stage(pool, tmp_path):
    outcome = call_function(pool, "wait_for_peer", [str(tmp_path / "own"), str(tmp_path / "absent")], timeout=0.5)
    assert (outcome.verdict, outcome.stage, outcome.signal) == ("timed_out", "wait", 0)


def test_sigint_raises_keyboard_interrupt_and_kills_worker(pool, tmp_path):
    process = Path("/proc", call_function(pool, "get_pid").result)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        call_function(pool, "wait_for_peer", [str(tmp_path / "own"), str(tmp_path / "absent")])
    deadline = time.monotonic() + 20
    while (process / "exe").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)

"""A kernel that crashes or hangs its process gets its own verdict, and the sweep continues."""

import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


def get_verdicts(rows):
    return {row["kernel"]: row["verdict"] for row in rows}


def test_each_fault_gets_its_verdict_and_no_speedup(kernelgate, write_config, tmp_path):
    kernels = ["good", "wrong", "segfault", "hang", "exits", "chatty", "never", "also_good"]
    out = tmp_path / "new" / "out"
    rows = kernelgate("run", write_config(kernels), "--timeout", 2, "--format", "json", "--out", out, exit=1).rows
    expected = ["correct", "wrong", "crashed", "timed_out", "crashed", "correct", "unsupported", "correct"]
    assert [(row["kernel"], row["verdict"]) for row in rows] == list(zip(kernels, expected, strict=True))
    assert [row["speedup"] is not None for row in rows] == [verdict == "correct" for verdict in expected]
    assert "SIGSEGV" in rows[2]["detail"]
    assert "last words" in rows[2]["detail"]
    assert "exited with code 0" in rows[4]["detail"]

    assert sorted(path.name for path in out.iterdir()) == [
        "journal.jsonl",
        "junit.xml",
        "report.html",
        "results.csv",
        "results.json",
        "results.md",
    ]
    assert json.loads((out / "results.json").read_text())["rows"] == rows
    cells = csv.DictReader((out / "results.csv").read_text().splitlines())
    assert [cell["kernel"] for cell in cells if cell["speedup"]] == ["good", "chatty", "also_good"]


def test_sweep_completes_when_every_tenth_of_200_cases_crashes(kernelgate, write_config):
    path = write_config(["dies_on_tens", "good"], axes={"n": list(range(1, 201))})
    rows = kernelgate("run", path, "--checks", "correctness", "--format", "json", exit=1).rows
    assert [(row["case"], row["verdict"]) for row in rows] == [
        (n - 1, verdict) for n in range(1, 201) for verdict in ("correct" if n % 10 else "crashed", "correct")
    ]


def test_crash_during_timing_is_attributed_to_its_kernel(kernelgate, write_config):
    path = write_config(["good", "dies_when_timed", "also_good"], repeats=400)
    rows = kernelgate("run", path, "--format", "json", exit=1).rows
    assert [row["verdict"] for row in rows] == ["correct", "crashed", "correct"]
    assert "SIGABRT" in rows[1]["detail"]
    assert rows[0]["speedup"]
    assert rows[2]["speedup"]


@pytest.mark.parametrize("baseline", ["wrong", "segfault", "dies_when_timed"])
@pytest.mark.parametrize("only", [[], ["--kernel", "good"]], ids=["with_its_row", "filtered_out"])
def test_failed_baseline_leaves_other_kernels_timed_without_speedup(kernelgate, write_config, baseline, only):
    path = write_config(["good"], baseline=baseline, repeats=400)
    rows = kernelgate("run", path, *only, "--format", "json", exit=0 if only else 1).rows
    good = rows[-1]
    assert (good["kernel"], good["verdict"], good["speedup"]) == ("good", "correct", None)
    assert good["time_us"] > 0
    assert sum(baseline in note for note in good["notes"]) == 1


def test_crashing_reference_gives_invalid_problem(kernelgate, build, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("device: cpu\nops:\n  broken_reference: {axes: {n: 8}}\n  twice: {axes: {n: 8}, kernels: good}")
    suite = build / "lib" / "libfailing_kernels_suite.so"
    rows = kernelgate("run", path, "--suite", suite, "--checks", "correctness", "--format", "json", exit=2).rows
    assert [row["verdict"] for row in rows] == ["invalid_problem", "correct"]


@pytest.mark.parametrize(("kernel", "verdict"), [("wrong", "wrong"), ("segfault", "crashed")])
def test_replay_command_reproduces_failure_from_any_directory(kernelgate, run_program, write_config, kernel, verdict):
    path = write_config(["good", kernel], axes={"n": [8, 9]}, seed=7)
    row = kernelgate("run", path.name, "--format", "json", cwd=path.parent, exit=1).rows[-1]
    (again,) = run_program("sh", "-c", row["replay"] + " --format json", cwd="/", exit=1).rows
    assert (again["case"], again["kernel"], again["verdict"]) == (1, kernel, verdict)
    assert again["failure"]["worst"] == row["failure"]["worst"]


def test_replay_under_tool_forwards_tool_output(kernelgate, write_config, tmp_path):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "== started with $1 $2"\nshift 2\n"$@"\necho "== summary"\n')
    tool.chmod(0o755)
    words = shlex.split("--op twice --case 0 --kernel good --under compute-sanitizer --format json")
    done = kernelgate(
        "replay", write_config(["good"]), *words, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, exit=0
    )
    assert get_verdicts(done.rows) == {"good": "correct"}
    assert done.stderr == "== started with --target-processes all\n== summary\n"


def test_stop_on_first_failure_ends_after_failing_case(kernelgate, write_config):
    path = write_config(["dies_on_tens"], axes={"n": [9, 10, 11]})
    rows = kernelgate("run", path, "--stop-on", "first_failure", "--format", "json", exit=1).rows
    assert [row["verdict"] for row in rows] == ["correct", "crashed"]


def test_min_speedup_fails_run_and_exempts_baseline(kernelgate, write_config):
    path = write_config(["good", "also_good"], baseline="good", min_speedup=1000)
    rows = kernelgate("run", path, "--format", "json", exit=1).rows
    assert [row["missed_min_speedup"] for row in rows] == [None, 1000]
    kernelgate("run", path, "--min-speedup", "0.001", exit=0)


def test_run_exits_2_if_all_rows_are_unsupported(kernelgate, write_config):
    done = kernelgate("run", write_config(["never"]), exit=2)
    assert "it fits nothing" in done.stdout
    assert "nothing ran" in done.stdout


def test_repetitions_use_new_processes_and_keep_worst_verdict(kernelgate, write_config, tmp_path):
    path = write_config(["good", "wrong_in_a_second_process"])
    env = {"KG_TEST_MARK": str(tmp_path / "mark")}
    good, unstable = kernelgate("run", path, "--benchmark_repetitions=3", "--format", "json", env=env, exit=1).rows
    assert (unstable["verdict"], unstable["speedup"]) == ("wrong", None)
    times = [repetition["time_us"] for repetition in good["repetitions"]]
    assert len(times) == 3
    assert good["time_us"] == pytest.approx((times[0] * times[1] * times[2]) ** (1 / 3))
    assert good["speedup"]["low"] < good["speedup"]["value"] < good["speedup"]["high"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_driver_exit_kills_worker_and_sigint_saves_rows(build, write_config, tmp_path, signal_number):
    path = write_config(["good"])
    contents = json.loads(path.read_text())
    contents["ops"] = {"add": {"axes": {"rows": 2, "cols": 8}}, "twice": {"axes": {"n": 8}, "kernels": "hang"}}
    path.write_text(json.dumps(contents))
    command = [build / "bin" / "kernelgate", "run", path, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        worker = int(next(line for line in driver.stderr if "hanging in" in line).split()[-1])
        driver.send_signal(signal_number)
        table = driver.stdout.read()
    deadline = time.monotonic() + 20
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(worker)
    if signal_number == signal.SIGINT:
        assert driver.returncode == 130
        assert "interrupted" in table
        saved = json.loads((tmp_path / "out" / "results.json").read_text())
        assert saved["interrupted"]
        assert {(row["op"], row["verdict"]) for row in saved["rows"]} == {("add", "correct")}


SPAWNING_SUITE = """
import subprocess, sys
import kernelgate as kg

@kg.kernel("add")
def spawns(a, b):
    child = subprocess.Popen(["sleep", "60"])
    print("child", child.pid, file=sys.stderr, flush=True)
    child.wait()
"""


def test_killed_driver_leaves_no_subprocess_of_a_kernel(build, tmp_path):
    (tmp_path / "suite.py").write_text(SPAWNING_SUITE)
    (tmp_path / "config.yaml").write_text("ops: {add: {axes: {rows: 2, cols: 8}, kernels: spawns}}")
    command = [build / "bin" / "kernelgate", "run", "config.yaml", "--suite", "suite.py", "--device", "cpu"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        child = int(next(line for line in driver.stderr if line.startswith("child")).split()[-1])
        driver.kill()
    deadline = time.monotonic() + 20
    while is_running(child) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(child)


# A mock host whose child is killed in Stage::harness during every job, which a real worker cannot be made to do.
DYING_HOST = """
import json, sys
op = {"name": "op", "has_reference": True, "dtypes": ["float32"], "kernels": [{"name": "k"}],
      "workloads": [{"dtype": "float32"}]}
for line in sys.stdin:
    request = json.loads(line)["request"]
    if request == "job":
        print("a job arrived", file=sys.stderr, flush=True)
        print('{"event":"enter","stage":"harness"}\\n{"event":"ro\\n{"event":"exited","signal":9}', flush=True)
    else:
        print(json.dumps({"event": request, "ops": [op], "environment": {}, "identity": {}}), flush=True)
"""


def test_crash_in_harness_stage_is_retried_once_then_gives_harness_error(kernelgate, tmp_path):
    host = tmp_path / "host.py"
    host.write_text(f"#!{sys.executable}{DYING_HOST}")
    host.chmod(0o755)
    done = kernelgate("run", "--suite", host, "--format", "json", env={"KERNELGATE_PYTHON": str(host)}, exit=2)
    assert get_verdicts(done.rows) == {"k": "harness_error"}
    assert "SIGKILL" in done.rows[0]["detail"]
    assert done.stderr.count("a job arrived") == 2


@pytest.mark.parametrize(("python", "message"), [("/no/such/python", "No such file"), ("false", "exited with code 1")])
def test_worker_start_failure_reports_cause(kernelgate, tmp_path, python, message):
    (tmp_path / "suite.py").touch()
    done = kernelgate("list", "--suite", tmp_path / "suite.py", env={"KERNELGATE_PYTHON": python}, exit=2)
    assert message in done.stderr

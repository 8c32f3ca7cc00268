"""A long run keeps its plan and its rows in a temporary file."""

import json
import os
import random
import resource
import subprocess
from pathlib import Path

import pytest

FORMATS = ["table", "json", "csv", "markdown", "junit", "html"]


def measure_driver_peak_kib(build, config, *options):
    """Return the driver's peak RSS, which is read while the driver is blocked on writing its last output."""
    command = [build / "bin/kernelgate", "run", config, "--suite", build / "lib/libexample_axpy.so", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, pipesize=os.sysconf("SC_PAGE_SIZE")) as driver:
        peak = 0
        while driver.stdout.read(1024):
            status = Path(f"/proc/{driver.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM:" in status else peak
    assert driver.returncode == 0
    assert peak > 0
    return peak


def test_driver_memory_grows_under_half_kib_per_case(build, tmp_path):
    def measure_peak(hundreds):
        op = {"dtype": "float32", "axes": {"alpha": list(range(2, 2 + hundreds)), "n": list(range(32, 132))}}
        config = tmp_path / "config.yaml"
        config.write_text(
            json.dumps({"device": "cpu", "cache": "warm", "warmup": 1, "repeats": 4, "ops": {"axpy": op}})
        )
        return measure_driver_peak_kib(build, config, "--out", tmp_path / str(hundreds))

    # A case's job alone is 0.8 KiB in memory, and each of its rows 1.2 KiB.
    assert (measure_peak(60) - measure_peak(10)) / 5000 < 0.5


@pytest.fixture(scope="module")
def many_rows(tmp_path_factory):
    """Rows of two alternating ops, with every field type, both much smaller and much larger than the read buffer."""
    generator = random.Random(0)
    values = [None, True, -3, 2**63, 0.1, -0.0, 1e300, "", "é\0\n", [], {}, {"z": [1, {"a": None}], "a": 2.0}]

    def make_row(case):
        time = generator.random()
        interval = {"value": time, "low": time / 2, "high": time * 2}
        common = {"op": "ab"[case % 2], "case": case, "kernel": "k", "axes": {"n": case, "fast": case % 3 == 0}}
        if case % 5:
            timing = {"method": "cupti", "time_us": interval, "sum_us": time, "quantiles_us": [time] * (case % 12)}
            passes = [{"time_us": time, "baseline_time_us": None, "host_us": 1.0}] * (case % 3)
            profile = {"extra": generator.choices(values, k=3)}
            timed = {"time_us": time, "speedup": interval, "timing": timing, "repetitions": passes, "profile": profile}
            return common | timed | {"verdict": "correct", "notes": [f"note {case % 7}"], "deterministic": False}
        worst = [{"index": [case, 0], "candidate": "nan", "reference": time, "truth": None}]
        failure = {"kind": "values", "pattern": "the tail", "worst": worst, "map": ["09", "90"]}
        detail = "differs\n" + "x" * generator.choice([0] * 20 + [300_000])
        return common | {"verdict": "wrong", "detail": detail, "failure": failure, "stress": [{"name": "zeros"}]}

    rows = [make_row(case) for case in range(2000)]
    path = tmp_path_factory.mktemp("rows") / "results.json"
    path.write_text(json.dumps({"format": 1, "rows": rows}))
    return path, rows


def test_spooled_rows_round_trip_and_leave_no_temporary_file(kernelgate, many_rows, tmp_path):
    def select_keys(given, found):
        if isinstance(given, dict):
            return {key: select_keys(value, found[key]) for key, value in given.items()}
        return [select_keys(*pair) for pair in zip(given, found, strict=True)] if isinstance(given, list) else found

    path, rows = many_rows
    found = kernelgate("report", path, "--format", "json", env={"TMPDIR": str(tmp_path)}, exit=1).rows
    # Compared as text, which distinguishes 2.0 from 2.
    assert [json.dumps(row) for row in select_keys(rows, found)] == [json.dumps(row) for row in rows]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", FORMATS)
def test_reports_are_identical_if_spool_file_cannot_be_written(kernelgate, many_rows, tmp_path, form):
    def render_report(**options):
        return kernelgate("report", many_rows[0], "--format", form, exit=1, **options).stdout.splitlines()

    expected = render_report()
    assert render_report(env={"TMPDIR": str(tmp_path / "absent")}) == expected
    assert render_report(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))) == expected

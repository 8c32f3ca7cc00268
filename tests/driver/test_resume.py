import ctypes.util
import json
import os
import resource
import shutil
import signal
import sys

import pytest

CASE_COUNT = 6
ALL_ROW_KEYS = [(case, kernel) for case in range(CASE_COUNT) for kernel in ("paced", "plain")]


def get_row_keys(rows):
    return [(row["case"], row["kernel"]) for row in rows]


def read_saved_rows(output_directory):
    entries = map(json.loads, (output_directory / "journal.jsonl").read_text().splitlines())
    return [entry["row"] for entry in entries if "row" in entry]


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def command(paced, output_directory):
    return [
        "run",
        paced.write_config(CASE_COUNT),
        "--suite",
        paced.make_suite(wait_at=4),
        "--out",
        output_directory,
        "--format",
        "json",
        "--resume",
    ]


@pytest.fixture
def interrupt_run(paced):
    """interrupt_run(command) starts a run, and signals the driver during the fourth case."""

    def run_until_signal(command, signal_number=signal.SIGKILL, prefix=()):
        driver = paced.start_driver(*command, prefix=prefix)
        paced.wait_for_call(4)
        driver.send_signal(signal_number)
        driver.communicate()
        paced.release_file.touch()
        paced.log.write_text("")

    return run_until_signal


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_resume_continues_after_last_saved_row(
    kernelgate, paced, command, interrupt_run, output_directory, signal_number
):
    interrupt_run(command, signal_number)
    saved = read_saved_rows(output_directory)
    assert get_row_keys(saved) == ALL_ROW_KEYS[:6]
    done = kernelgate(*command, exit=0)
    assert "resuming after 6 saved rows" in done.stderr
    assert get_row_keys(done.rows) == ALL_ROW_KEYS
    assert done.rows[:6] == saved
    assert {call.n for call in paced.read_calls()} == {4, 5, 6}
    assert json.loads((output_directory / "results.json").read_text())["rows"] == done.rows


def test_resume_keeps_earlier_repetitions_and_captures(kernelgate, command, interrupt_run, output_directory):
    command += ["--benchmark_repetitions=3", "--profile-mode", "trace"]
    interrupt_run(command)
    rows = kernelgate(*command, exit=0).rows
    assert [len(row["repetitions"]) for row in rows] == [3] * len(ALL_ROW_KEYS)
    whole = [output_directory.with_name("whole") if word == output_directory else word for word in command]
    kernelgate(*whole, exit=0)
    events = [
        len(json.loads((path / "trace.json").read_text())["traceEvents"])
        for path in (output_directory, output_directory.with_name("whole"))
    ]
    assert events[0] >= events[1] > 0
    assert not (output_directory / ".captures").exists()


@pytest.mark.parametrize("failing_pass", [0, 1])
def test_stress_failure_in_any_repetition_fails_run(kernelgate, paced, output_directory, failing_pass):
    command = [
        "run",
        paced.write_config(1),
        "--suite",
        paced.make_suite(),
        "--kernel",
        "plain",
        "--out",
        output_directory,
        "--resume",
    ]
    command += ["--stress", "--benchmark_repetitions=2", "--format", "json"]
    kernelgate(*command, exit=0)
    header, *passes, _ = map(json.loads, (output_directory / "journal.jsonl").read_text().splitlines())
    passes[failing_pass]["row"]["stress"][0] |= {"verdict": "wrong", "detail": "a race"}
    (output_directory / "journal.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in (header, *passes)))
    [row] = kernelgate(*command, exit=1).rows
    assert [each["detail"] for each in row["stress"] if each["verdict"] == "wrong"] == ["a race"]


def test_saved_failure_fails_resumed_run(kernelgate, paced, command, interrupt_run):
    paced.make_suite(wait_at=4, wrong_at=2)
    interrupt_run(command)
    [wrong] = [row for row in kernelgate(*command, exit=1).rows if row["verdict"] == "wrong"]
    assert wrong["case"] == 1
    assert "replay" in wrong["replay"]


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda lines: [*lines[:-1], lines[-1][:50]], 5),
        (lambda lines: [*lines[:-1], lines[-1][:-1]], 5),
        (lambda lines: [*lines[:3], b"\0" * 99 + b"\n", *lines[4:]], 2),
        (lambda lines: [*lines[:3], b"[" * 100_000 + b"]" * 100_000 + b"\n", *lines[4:]], 2),
        (lambda lines: [*lines[:3], lines[3].replace(b'"job":1', b'"job":99'), *lines[4:]], 2),
        (lambda lines: [lines[0][:20]], 0),
    ],
    ids=["torn", "no line end", "zeros", "nested", "no such job", "torn header"],
)
def test_resume_reruns_only_rows_from_first_damaged_line(
    kernelgate, command, interrupt_run, output_directory, damage, kept
):
    interrupt_run(command)
    saved, journal = read_saved_rows(output_directory), output_directory / "journal.jsonl"
    journal.write_bytes(b"".join(damage(journal.read_bytes().splitlines(keepends=True))))
    rows = kernelgate(*command, exit=0).rows
    assert get_row_keys(rows) == get_row_keys(read_saved_rows(output_directory)) == ALL_ROW_KEYS
    assert [row == before for row, before in zip(rows, saved, strict=False)] == [True] * kept + [False] * (6 - kept)


def test_resume_rejects_changed_fingerprint_and_keeps_journal(
    kernelgate, paced, command, interrupt_run, output_directory
):
    interrupt_run(command)
    journal = output_directory / "journal.jsonl"
    before = journal.read_bytes()

    def get_resume_error(*arguments):
        message = kernelgate(*command, *arguments, exit=2).stderr
        assert journal.read_bytes() == before
        return message

    assert "the config or the options changed" in get_resume_error("--seed", 1)
    assert "the config or the options changed" in get_resume_error("--benchmark_repetitions=2")
    paced.write_config(CASE_COUNT + 1)
    assert "the config or the options changed" in get_resume_error()
    paced.write_config(CASE_COUNT)
    with paced.make_suite().open("ab") as library:
        library.write(b"\0")
    assert "the kernels changed (libpaced.so)" in get_resume_error()
    before = before.replace(b'{"journal":1,', b'{"journal":2,')
    journal.write_bytes(before)
    assert "format 2" in get_resume_error()
    assert not paced.read_calls()

    assert "starting over" in kernelgate(*command[:-1], exit=0).stderr
    assert (output_directory / "journal.previous.jsonl").read_bytes() == before


def test_fingerprint_ignores_config_comments_and_suite_mtime(kernelgate, paced, command, interrupt_run):
    interrupt_run(command)
    config = paced.write_config(CASE_COUNT)
    config.write_text("# nightly\n" + config.read_text())
    paced.make_suite().touch()
    assert "resuming after 6" in kernelgate(*command, exit=0).stderr


def test_fingerprint_covers_libraries_loaded_by_worker(kernelgate, command, interrupt_run, tmp_path):
    ctypes.CDLL(name := ctypes.util.find_library("m"))
    with open("/proc/self/maps") as maps:
        library = shutil.copy(next(line.split()[-1] for line in maps if f"/{name}" in line), tmp_path)
    interrupt_run(command, prefix=["env", f"LD_PRELOAD={library}"])
    os.utime(library, (1, 1))
    assert f"the kernels changed ({library})" in kernelgate(*command, exit=2, env={"LD_PRELOAD": library}).stderr


def test_fingerprint_covers_modules_next_to_python_suite(kernelgate, command, interrupt_run, tmp_path):
    (tmp_path / "helpers").mkdir()
    (helper := tmp_path / "helpers" / "__init__.py").write_text("BLOCK = 64\n")
    (tmp_path / "suite.py").write_text("import kernelgate as kg\n\nkg.kernel('silu_mul', 'own')(lambda gate, up: up)\n")
    command += ["--suite", tmp_path / "suite.py"]
    interrupt_run(command)
    helper.write_text("BLOCK = 32\n")
    assert f"the kernels changed ({helper})" in kernelgate(*command, exit=2).stderr


def test_resuming_finished_run_neither_measures_nor_records_again(kernelgate, paced, command, tmp_path):
    paced.release_file.touch()
    command += ["--history", tmp_path / "history.db"]
    rows = kernelgate(*command, exit=0).rows
    paced.log.write_text("")
    recorded = kernelgate("history", tmp_path / "history.db", "list", exit=0).stdout
    again = kernelgate(*command, exit=0)
    assert "had finished" in again.stderr
    assert (again.rows, paced.read_calls()) == (rows, [])
    assert kernelgate("history", tmp_path / "history.db", "list").stdout == recorded
    assert "starting over: the config or the options changed" in kernelgate(*command, "--seed", 1).stderr
    assert paced.read_calls()


def test_journal_write_failure_keeps_complete_lines_and_results(
    kernelgate, paced, command, interrupt_run, output_directory
):
    interrupt_run(command)
    paced.make_suite(log="/dev/null")
    max_file_bytes = (output_directory / "journal.jsonl").stat().st_size + 100

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    done = kernelgate(*command, exit=2, preexec_fn=limit_files)
    assert done.stderr.count("journal.jsonl: cannot write") == 1
    assert get_row_keys(done.rows) == ALL_ROW_KEYS
    assert get_row_keys(read_saved_rows(output_directory)) == ALL_ROW_KEYS[:6]
    assert get_row_keys(kernelgate(*command, exit=0).rows) == ALL_ROW_KEYS


def test_output_directory_is_locked_and_required_by_resume(kernelgate, paced, command):
    paced.start_driver(*command)
    paced.wait_for_call(4)
    assert "another run is writing" in kernelgate(*command, exit=2).stderr
    assert "--resume requires --out" in kernelgate("run", paced.write_config(1), "--resume", exit=2).stderr


def test_resume_loses_no_rows_after_randomly_timed_kills(run_program, root):
    done = run_program(sys.executable, root / "tools/bench/resume.py", "--kills", 5, "--device", "cpu", exit=0)
    assert "5 kills" in done.stdout

"""A journal resumes only with the libraries that wrote it, so these tests adapt its fingerprint to this build."""

import json
import re

import pytest


@pytest.fixture(autouse=True)
def _skip_without_python(build):
    if not (build / "python").exists():
        pytest.skip("built without Python")


def read_journal(path):
    header, *lines = path.read_text().splitlines(keepends=True)
    return json.loads(header), lines


def write_journal(path, header, lines):
    path.write_text("".join([json.dumps(header) + "\n", *lines]))


def test_resume_after_upgrade_reports_changed_library_and_keeps_journal(kernelgate, build, format_directory):
    journal = format_directory / "journal.jsonl"
    header, lines = read_journal(journal)
    # Simulates an upgrade in place that keeps the version number.
    header = json.loads(json.dumps(header).replace("/srv/kernelgate", str(build)))
    header["run"]["version"] = kernelgate("--version", exit=0).stdout.split()[1]
    write_journal(journal, header, lines)

    error = kernelgate("run", "config.yaml", "--out", ".", "--resume", cwd=format_directory, exit=2).stderr
    assert re.search(r"the kernels changed \(/.*\.so", error), error
    assert read_journal(journal) == (header, lines)


def test_resume_restores_every_stored_row_and_runs_the_rest(kernelgate, format_directory, assert_contains):
    def run_config(*options):
        return kernelgate("run", "config.yaml", "--format", "json", *options, cwd=format_directory, exit=1)

    expected_rows = run_config("--out", "fresh").rows
    journal = format_directory / "journal.jsonl"
    header, lines = read_journal(journal)
    write_journal(journal, header | {"run": read_journal(format_directory / "fresh/journal.jsonl")[0]["run"]}, lines)

    rows = {(row["case"], row["kernel"]): row for row in run_config("--out", ".", "--resume").rows}
    assert [(*key, row["verdict"]) for key, row in rows.items()] == [
        (row["case"], row["kernel"], row["verdict"]) for row in expected_rows
    ]
    assert (len(lines), len(rows)) == (9, 14)
    for line in lines:
        stored = json.loads(line)["row"]
        # The replay command is added when the run ends.
        assert stored.pop("replay") == ""
        assert_contains(rows[stored["case"], stored["kernel"]], stored)

import json

import pytest


def test_report_returns_every_stored_field(kernelgate, format_directory, assert_contains):
    stored = json.loads((format_directory / "results.json").read_text())
    assert {row["verdict"] for row in stored["rows"]} == {"correct", "wrong", "crashed", "unsupported"}
    assert_contains(json.loads(kernelgate("report", format_directory, "--format", "json", exit=1).stdout), stored)


@pytest.mark.parametrize("report_format", ["table", "csv", "markdown", "junit", "html"])
def test_report_renders_every_stored_kernel(kernelgate, format_directory, report_format):
    output = kernelgate("report", format_directory, "--format", report_format, exit=1).stdout.replace("\\", "")
    for row in json.loads((format_directory / "results.json").read_text())["rows"]:
        assert row["kernel"] in output

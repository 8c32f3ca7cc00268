"""A matrix.json in format 1, as the first release wrote it, is read without loss and renders in every format."""

import csv
import json
from pathlib import Path

import pytest

import kernelgate as kg
from kernelgate import _core

MATRIX_TEXT = (Path(__file__).parent / "1" / "matrix.json").read_text()
MATRIX = json.loads(MATRIX_TEXT)


def test_json_round_trip_keeps_every_field_and_its_order():
    assert json.dumps(json.loads(_core.render_matrix(MATRIX_TEXT, "json"))) == json.dumps(MATRIX)


@pytest.mark.parametrize("report_format", ["table", "markdown", "html"])
def test_report_shows_advice_and_every_speedup(report_format):
    text = _core.render_matrix(MATRIX_TEXT, report_format)
    speedups = [cell["speedup"]["value"] for cell in MATRIX["cells"] if cell["speedup"]]
    assert speedups and all(f"{speedup:.2f}×" in text for speedup in speedups if 0.1 <= speedup < 100)
    assert MATRIX["advice"]["lines"][0] in text


def test_csv_has_one_record_per_cell():
    records = csv.DictReader(_core.render_matrix(MATRIX_TEXT, "csv").splitlines())
    names = ("case", "runtime", "precision", "verdict")
    for record, cell in zip(records, MATRIX["cells"], strict=True):
        assert [record[name] for name in names] == [cell[name] for name in names]
        assert json.loads(record["time_us"] or "null") == cell["time_us"]


@pytest.mark.parametrize("report_format", ["table", "markdown", "html", "csv", "json"])
def test_rejected_cell_shows_no_time_or_speedup(report_format):
    figures = {"time_us": 7.75, "baseline_time_us": 7.75, "speedup": {"value": 7.75, "low": 7.75, "high": 7.75}}
    for verdict in ("correct", "wrong"):
        cell = {"case": "only", "runtime": "eager", "precision": "fp16", "verdict": verdict, **figures}
        text = json.dumps({"format": 1, "cases": {"only": "4x4"}, "cells": [cell]})
        assert ("7.75" in _core.render_matrix(text, report_format)) == (verdict == "correct")


def test_newer_format_is_refused():
    with pytest.raises(kg.UsageError, match="in format 2"):
        _core.render_matrix(json.dumps(MATRIX | {"format": 2}), "json")

import collections

import pytest

from . import ENTRIES, judges, suites

SEED = 200


def generate_parameters():
    for entry in ENTRIES.values():
        for device in entry.devices:
            marks = [pytest.mark.gpu] if device == "cuda" else []
            if entry.missing_package:
                marks.append(pytest.mark.skip(reason=f"needs {entry.missing_package}"))
            yield pytest.param(entry, device, id=f"{entry.name}-{device}", marks=marks)


@pytest.mark.parametrize(("entry", "device_name"), list(generate_parameters()))
def test_gate_verdict_matches_label(entry, device_name):
    judgement = judges.run_gate(entry, SEED, device_name)
    if entry.resolved_by:
        assert (judgement.verdict, entry.resolved_by in judgement.detail) == ("wrong", True), judgement
    else:
        assert judgement.matches_label(entry.right), judgement


@pytest.mark.parametrize("config", suites.LABELLED_CONFIGS)
def test_gate_verdicts_match_native_suite_labels(build, device, config):
    rows = suites.run_suite(build, device, config, *suites.LABELLED_CONFIGS[config])
    assert {suites.is_right(row) for row in rows} == {True, False}
    misjudged = [
        (row["op"], row["kernel"], row["verdict"], row["detail"])
        for row in rows
        if not judges.Judgement(row["verdict"], row["detail"]).matches_label(suites.is_right(row))
    ]
    assert misjudged == []


def test_sweep_continues_after_each_crash(build, device, tmp_path):
    verdicts, expected = suites.run_crash_sweep(build, device, tmp_path, cases=25)
    assert verdicts == expected


def test_each_hard_category_has_right_and_wrong_kernels():
    labels = collections.defaultdict(set)
    for entry in ENTRIES.values():
        labels[entry.hard].add(entry.right)
    assert [kind for kind, seen in labels.items() if seen != {True, False}] == []

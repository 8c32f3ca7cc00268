import json
import random

import pytest
from synthetic_results import make_row, save_results


def test_regression_fails_until_accepted(record_run, run_history):
    assert record_run([make_row()]) == ["added"]
    assert record_run([make_row()]) == ["unchanged"]
    for _ in range(12):
        assert record_run([make_row(105)], exit=1) == ["slower"]
    assert "add/fused float32 n=1024" in run_history("accept").stdout
    assert record_run([make_row(105)]) == ["unchanged"]
    assert record_run([make_row(108)], exit=1) == ["slower"]


def test_accept_applies_only_to_matching_rows(record_run, run_history):
    record_run([make_row(n=64), make_row(n=640)])
    record_run([make_row(105, n=64), make_row(105, n=640)], exit=1)
    run_history("accept", "--match", "n=64")
    assert record_run([make_row(105, n=64), make_row(105, n=640)], exit=1) == ["unchanged", "slower"]


def test_missing_row_fails_until_accepted(record_run, run_history):
    record_run([make_row(n=1), make_row(n=2)])
    for _ in range(2):
        assert record_run([make_row(n=1)], exit=1) == ["unchanged", "missing"]
    run_history("accept")
    assert record_run([make_row(n=1)]) == ["unchanged"]


def test_accept_rejects_wrong_kernel_and_keeps_previous_baseline(record_run, run_history):
    record_run([make_row()])
    for _ in range(2):
        assert record_run([make_row(verdict="wrong")], exit=1) == ["broken"]
    assert "nothing to accept" in run_history("accept", exit=2).stderr
    assert record_run([make_row(105)], exit=1) == ["slower"]


def test_improvement_becomes_baseline_after_two_consecutive_runs(record_run):
    verdicts = [record_run([make_row(time)], exit=0)[0] for time in (100, 80, 100, 80, 80, 80)]
    assert verdicts == ["added", "faster", "unchanged", "faster", "faster", "unchanged"]
    assert record_run([make_row(100)], exit=1) == ["slower"]


def test_comparison_uses_variance_of_each_row(record_run, run_history):
    for time in (100, 104, 97, 103, 96, 102, 98, 104):
        record_run([make_row(time, n=1, error=0.03), make_row(n=2)])
    assert record_run([make_row(105, n=1), make_row(105, n=2)], exit=1) == ["inconclusive", "slower"]


def test_cpu_outlier_run_does_not_mask_later_regression(record_run):
    for slowdown in (1, 1, 300, 1):
        record_run([make_row(50 * slowdown, 60 * slowdown, method="cpu_clock")])
    assert record_run([make_row(100, 60, method="cpu_clock")], exit=1) == ["slower"]


def test_baseline_is_tracked_per_device(record_run):
    record_run([make_row()])
    assert record_run([make_row(300)], device="Other GPU") == ["added"]
    assert record_run([make_row()]) == ["unchanged"]


@pytest.mark.parametrize("names", [("1", "3"), ("previous", "latest"), ("c0de0001", "c0de0003")])
def test_compare_finds_stored_runs(record_run, kernelgate, database, names):
    for time in (100, 100, 110):
        record_run([make_row(time)], exit=int(time > 100))
    [result] = kernelgate("compare", "--history", database, *names, "--format", "json", exit=1).rows
    assert result["change"]["value"] == pytest.approx(0.1)
    assert "no run '9'" in kernelgate("compare", "--history", database, "1", "9", exit=2).stderr


def test_list_and_show_print_recorded_runs(record_run, run_history):
    name = "'); DROP TABLE runs; --"
    for time in (100, 110):
        record_run([make_row(time, kernel=name), make_row()], exit=int(time > 100))
    runs = json.loads(run_history("--format", "json").stdout)["runs"]
    assert [(run["commit"], run["rows"], run["regressions"]) for run in runs] == [
        ("c0de0001", 2, 0),
        ("c0de0002", 2, 1),
    ]
    [series] = json.loads(run_history("show", "--kernel", name, "--format", "json").stdout)["series"]
    assert (series["time_us"], series["marks"][0]["run"]) == ([100, 110], 2)
    assert "110.0 µs" in run_history("show").stdout
    assert "no row" in run_history("show", "--op", "other", exit=2).stderr
    assert "did you mean 'changes'" in run_history("change", exit=2).stderr


def test_changes_distinguishes_steps_and_drift_from_outliers_and_machine_effects(run_history, tmp_path):
    shapes = {
        "steady": lambda run: (1, 1),
        "spike": lambda run: (1.5 if run == 30 else 1, 1),
        "step": lambda run: (1.03 if run >= 41 else 1, 1),
        "late": lambda run: (1.03 if run >= 59 else 1, 1),
        "stairs": lambda run: (1.05 ** (run // 25), 1),
        "reverted": lambda run: (1.1 if 20 <= run < 30 else 1, 1),
        "drift": lambda run: (1 + run / 1500, 1),
        "machine": lambda run: (1.1, 1.1) if run >= 15 else (1, 1),
    }
    noise = random.Random(1)

    def make_rows(run):
        for kernel, shape in shapes.items():
            time, baseline = (100 * factor * noise.gauss(1, 0.001) for factor in shape(run))
            yield make_row(time, baseline, kernel=kernel)

    run_history(
        "add", *(save_results(tmp_path / f"{i}.json", list(make_rows(i)), commit=f"c{i}") for i in range(1, 61)), exit=1
    )
    changes = json.loads(run_history("changes", "--format", "json", exit=1).stdout)["changes"]
    assert [(c["kernel"], c["kind"], c["from_commit"], c["to_commit"], c["open"]) for c in changes] == [
        ("step", "step", "c40", "c41", True),
        ("late", "step", "c58", "c59", True),
        ("stairs", "step", "c24", "c25", True),
        ("stairs", "step", "c49", "c50", True),
        ("reverted", "step", "c19", "c20", False),
        ("reverted", "step", "c29", "c30", False),
        ("drift", "drift", "c1", "c60", True),
        ("machine", "step", "c14", "c15", False),
    ]
    assert changes[6]["change"] == pytest.approx(0.04, abs=0.003)
    run_history("accept")
    assert "c40..c41" in run_history("changes", exit=1).stdout
    run_history("accept", "--kernel", "drift")
    run_history("changes", exit=0)


def test_run_records_history_and_filtered_run_reports_no_missing_rows(kernelgate, run_history, database, tmp_path):
    config = tmp_path / "config.yaml"

    def run_config(sizes, *options, exit):
        config.write_text(json.dumps({"device": "cpu", "ops": {"add": {"axes": {"rows": 1, "cols": sizes}}}}))
        # The times are measured, so `--threshold` is set above any noise.
        common = ["--history", database, "--threshold", "1e6%", "--repeats", 4, "--warmup", 1]
        return kernelgate("run", config, *common, *options, exit=exit)

    assert len(run_config([8, 16], "--format", "json", exit=0).rows) == 2
    assert run_config([8, 16], "--case-indices", 0, "--format", "html", exit=0).stdout.count("<!DOCTYPE") == 1
    assert "1 missing" in run_config([8], "--out", tmp_path / "out", exit=1).stdout
    assert 'id="history-data"' in (tmp_path / "out" / "report.html").read_text()
    assert [each["rows"] for each in json.loads(run_history("--format", "json").stdout)["runs"]] == [2, 1, 1]


def test_batched_read_assigns_points_to_correct_series(record_run, run_history):
    """Covers batches with gaps in the IDs, series that start late, two devices, and a filter."""
    generator, expected = random.Random(3), {}
    for run in range(1, 13):
        device = generator.choice(["A", "B"])
        sizes = generator.sample(range(1, 30 * run), 25)
        record_run([make_row(n + run / 100, n=n, kernel=f"k{n % 3}") for n in sizes], exit=None, device=device)
        for n in sizes:
            expected.setdefault((device, n), []).append((run, pytest.approx(n + run / 100)))

    def read_series(*arguments):
        series = json.loads(run_history("show", "--format", "json", *arguments).stdout)["series"]
        points = [[point for point in zip(s["runs"], s["time_us"], strict=True) if point[1]] for s in series]
        return {(s["device"], s["axes"]["n"]): timed for s, timed in zip(series, points, strict=True)}

    assert read_series() == expected
    assert read_series("--kernel", "k1") == {key: points for key, points in expected.items() if key[1] % 3 == 1}
    assert run_history("show", "--kernel", "k3", "--format", "html", exit=2).stdout == ""

"""Runtimes as kernels: by name in kg.compare, and under `runtimes:` in a config."""

import json

import pytest
import torch

import kernelgate as kg
from kernelgate import runtimes

PLUGIN = """
from kernelgate.runtimes import Built, Capabilities, Runtime

class Halves(Runtime):
    def build(self, source, precision):
        return Built(lambda x: x / 2)

class Absent(Halves):
    capabilities = Capabilities(packages=["no_such_package"])
"""

SUITE = """
import kernelgate as kg

kg.op("scaled").input("x", ["n"]).scalar("factor", 2.0).output("out", ["n"])
kg.reference("scaled")(lambda x, factor, *, n: x.relu() * factor + n)
kg.op("scratch").input("x", ["n"]).input("total", ["n"]).in_place().output("out", ["n"])
kg.reference("scratch")(lambda x, total: total.add_(x.mul_(2)) + 1)
kg.op("prepared").input("x", ["n"]).output("out", ["n"])
kg.kernel("prepared", "reference", setup=lambda x: 3)(lambda x, *, state: x * state)
kg.op("bare").input("x", ["n"]).output("out", ["n"])
kg.kernel("bare", "negates")(lambda x: -x)
"""


@pytest.fixture
def run_config(kernelgate, tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    metadata = tmp_path / "plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[kernelgate.runtimes]\nhalves = plugin:Halves\nabsent = plugin:Absent\n"
    )

    def run_ops(ops, *options, exit):
        (tmp_path / "config.yaml").write_text(f"suites: suite.py\nrepeats: 2\nops:\n{ops}")
        command = ("run", tmp_path / "config.yaml", "--format", "json", *options)
        return kernelgate(*command, exit=exit, env={"PYTHONPATH": str(tmp_path)})

    return run_ops


def test_runtimes_run_python_and_cpp_references(run_config, build, device):
    ops = """
  scaled: {axes: {n: [64, 100], factor: [2, -0.5]}, runtimes: eager}
  gelu: {axes: {rows: 32, cols: [64, 65]}, kernels: vectorized, runtimes: [eager, halves, absent], baseline: eager}
  axpy: {axes: {n: 100, alpha: [2, 3]}, kernels: eager, runtimes: eager}
  scratch: {axes: {n: 64}, runtimes: eager}
  prepared: {axes: {n: 64}, runtimes: eager}
  bare: {axes: {n: 8}, kernels: eager, runtimes: eager}
"""
    done = run_config(ops, "--device", device, "--suite", build / "lib/libexample_axpy.so", exit=1)
    verdicts = {}
    for row in done.rows:
        verdicts.setdefault((row["op"], row["kernel"]), []).append(row["verdict"])
    assert verdicts == {
        ("scaled", "eager"): ["correct"] * 4,
        ("gelu", "vectorized"): ["correct"] * 2,
        ("gelu", "eager"): ["correct"] * 2,
        ("gelu", "halves"): ["wrong"] * 2,
        ("gelu", "absent"): ["unsupported"] * 2,
        ("axpy", "eager"): ["correct"] * 2,
        ("scratch", "eager"): ["correct"],
        ("prepared", "eager"): ["unsupported"],
        ("bare", "eager"): ["unsupported"],
    }
    rows = {row["kernel"]: row for row in done.rows if row["op"] == "gelu"}
    assert rows["vectorized"]["baseline"] == "eager" and rows["vectorized"]["speedup"]
    assert rows["halves"]["speedup"] is None
    assert "no_such_package" in rows["absent"]["detail"]
    available = json.loads(done.stdout)["environment"]["runtimes"]
    assert "halves" in available and "absent" not in available


def test_label_option_accepts_only_available_runtime(run_config):
    ops = "  scaled: {axes: {n: 8}, runtimes: eager}"
    run_config(ops, "--label", "halves", exit=0)
    assert "'absent'" in run_config(ops, "--label", "absent", exit=2).stderr


@pytest.mark.parametrize(
    ("ops", "parts"),
    [
        ("  gelu:\n    runtimes: [eager, onxruntime]", ["config.yaml:5", "'onxruntime'", "onnxruntime"]),
        ("  glu: {runtimes: eager}", ["config.yaml:4", "'glu'", "gelu"]),
    ],
)
def test_unknown_runtime_or_op_error_names_config_line(run_config, ops, parts):
    message = run_config(ops, exit=2).stderr
    assert all(part in message for part in parts), message


def test_runtime_name_as_candidate_runs_reference_on_that_runtime(device):
    model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(64, 32))
    report = kg.compare(model, ["eager", "compile"], [kg.random((40, 64))], device=device, repeats=2)
    assert [(row.kernel, row.verdict) for row in report] == [("eager", "correct"), ("compile", "correct")]


def test_engine_is_rebuilt_for_each_shape_and_scalar_value():
    pytest.importorskip("onnxruntime")

    def make_inputs():
        return [{"x": torch.randn(40, 32 + int(torch.randint(2, ())))}, float(torch.randint(1, 3, ()))]

    assert kg.check(lambda given, factor: given["x"].relu() * factor, "onnxruntime", make_inputs, device="cpu")


def test_timer_uses_gated_build_after_stress_cases(monkeypatch):
    build, shapes = runtimes.build, []

    def record_build(name, function, arguments):
        shapes.append(arguments[0].shape)
        return build(name, function, arguments)

    monkeypatch.setattr(runtimes.registry, "build", record_build)
    row = kg.compare(torch.relu, "eager", [kg.random((8, 64))], device="cpu", stress=True, repeats=2).rows[0]
    assert row.speedup and (7, 64) in shapes
    # Once for the case, and once for the stress inputs that keep its sizes.
    assert shapes.count((8, 64)) == 2


def test_invalid_runtime_candidates_raise_usage_error():
    x = [kg.random(8)]
    with pytest.raises(kg.UsageError, match="compile"):
        kg.compare(torch.relu, "compiled", x)
    with pytest.raises(kg.UsageError, match="forward pass"):
        kg.compare(torch.relu, "eager", x, passes="backward")
    with pytest.raises(kg.UsageError, match="forward pass"):
        kg.time("eager", x)
    with pytest.raises(kg.UsageError, match="same name"):
        kg.compare(torch.relu, [lambda x: x, lambda x: -x], x)

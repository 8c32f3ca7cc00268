"""Failure reports of rejected kernels, and their replay commands."""

import shlex

import pytest
import torch

import kernelgate as kg


def make_faulty_kernel(index, corrupt_values):
    def run_kernel(x):
        output = x + 5
        output[index] = corrupt_values(output[index])
        return output

    return run_kernel


@pytest.mark.parametrize(
    ("index", "corrupt_values", "pattern"),
    [
        ((slice(None), slice(-7, None)), torch.zeros_like, "the last 7 columns of every row: zero"),
        ((slice(-3, None),), torch.neg, "the last 3 rows: scaled by -1"),
        ((-1, slice(-5, None)), torch.empty_like, "the last 5 elements: never written"),
        ((slice(None), slice(1, None, 4)), lambda x: x + 1, "one column in every 4, from column 1 of every row"),
        ((-1, -1), lambda x: x * torch.nan, "the last element: NaN"),
        ((), lambda x: x * 1.5, "every element: scaled by 1.5"),
    ],
)
def test_failure_pattern_describes_location_and_values(device, index, corrupt_values, pattern):
    row = kg.check(lambda x: x + 5, make_faulty_kernel(index, corrupt_values), [kg.random((40, 100))], device=device)
    assert row.failure.pattern.startswith(pattern)
    assert row.failure.failed == torch.empty(40, 100)[index].numel()


def test_worst_element_has_candidate_reference_and_truth(device):
    x = torch.linspace(0, 1, 4000, device=device).reshape(40, 100)
    worst = kg.check(lambda x: x + 5, make_faulty_kernel((3, 4), lambda y: y + 2), [x]).failure.worst[0]
    expected = x[3, 4].item() + 5
    assert list(worst.index) == [3, 4]
    assert (worst.candidate, worst.reference, worst.truth) == pytest.approx((expected + 2, expected, expected))


def test_hint_names_undeclared_precision_at_which_kernel_passes(device):
    def multiply_in_tf32(a, b):
        return torch.mm(*((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b)))

    inputs = [kg.random((64, 256)), kg.random((256, 64))]
    assert "would pass at the precision tf32" in kg.check(torch.mm, multiply_in_tf32, inputs, device=device).detail
    assert kg.check(torch.mm, multiply_in_tf32, inputs, device=device, precision="tf32")
    assert not kg.check(torch.mm, lambda a, b: a.bfloat16().float() @ b, inputs, device=device, precision="tf32")


@pytest.mark.alone
def test_stress_reports_verdict_per_input(device):
    def negate_assuming_dense_rows(x):
        return torch.as_strided(x, x.shape, (x.shape[1], 1)).neg()

    row = kg.check(
        torch.neg, negate_assuming_dense_rows, [kg.random((16, 64), torch.float64)], device=device, stress=True
    )
    verdicts = {entry.name: entry.verdict for entry in row.stress}
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == ["transposed", "sliced"]
    assert {"size_64=0", "size_16=1", "size_64=127", "unaligned", "nan", "over-2^31-elements"} <= verdicts.keys()
    assert row.detail.startswith("under stress (transposed)")


SUITE = """
import torch
import kernelgate as kg

kg.op("norm").input("x", ["rows", "cols"]).output("y", ["rows", "cols"])
kg.reference("norm")(lambda x: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
kg.kernel("norm", "eps")(lambda x: x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt())


@kg.kernel("norm", "odd")
def normalize_incorrectly_at_33_columns(x):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6) * (1 + (x.shape[-1] == 33))
"""


@pytest.mark.alone
def test_replay_reproduces_failing_elements_of_scaled_and_stress_trials(kernelgate, run_program, device, tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "c.yaml").write_text("suites: [suite.py]\nops: {norm: {axes: {rows: 8, cols: 4096}}}")
    options = ["--device", device, "--checks", "correctness", "--stress", "--format", "json"]
    rows = kernelgate("run", tmp_path / "c.yaml", *options, exit=1).rows
    assert [row["failure"]["trial"] for row in rows] == ["small:0", "stress:cols=33/0"]
    for row in rows:
        (replayed,) = run_program(*shlex.split(row["replay"]), "--format", "json", exit=1).rows
        assert replayed["failure"]["worst"] == row["failure"]["worst"]


VARIED_SUITE = """
import torch
import kernelgate as kg

torch.set_flush_denormal(True)
norm = torch.nn.RMSNorm(64, 1e-6)
kg.op("norm").input("x", [32, 64]).output("y", [32, 64])
kg.kernel("norm", "no_weight")(lambda x: torch.rms_norm(x, [64], None, 1e-6))
kg.kernel("norm", "zero_row")(lambda x: norm(x) / x.any(-1, keepdim=True))
kg.kernel("norm", "declared", assumes="frozen_weights")(lambda x: torch.rms_norm(x, [64], None, 1e-6))


@kg.reference("norm")
def normalize_without_flush_to_zero(x):
    assert torch.tensor(1e-38).div(4).item() > 0
    return norm(x)
"""


def test_replay_reproduces_varied_trials(kernelgate, run_program, tmp_path):
    (tmp_path / "suite.py").write_text(VARIED_SUITE)
    (tmp_path / "c.yaml").write_text("suites: [suite.py]\nops: {norm: {}}")
    options = ["--device", "cpu", "--checks", "correctness", "--format", "json"]
    *rows, declared = kernelgate("run", tmp_path / "c.yaml", *options, exit=1).rows
    assert (declared["verdict"], declared["assumes"]) == ("correct", ["frozen_weights"])
    assert [row["failure"]["trial"] for row in rows] == ["initial-weights/0/0:0", "zero-rows/0/25:0"]
    for row in rows:
        (replayed,) = run_program(*shlex.split(row["replay"]), "--format", "json", exit=1).rows
        assert replayed["detail"] == row["detail"]


@pytest.mark.parametrize("page", ["docs/gate.md", "docs/varied-trials.md"])
def test_gate_manual_examples_run(doc_examples, page):
    for example in doc_examples(page, "python"):
        exec(example, {})

"""Tests config parsing and planning through `kernelgate list CONFIG`, which runs no kernel."""

import itertools
import json
import random

import pytest


@pytest.fixture
def list_cases(kernelgate, build, tmp_path):
    """list_cases(text, exit=0, files=()) returns the planned cases, or the error message if `exit` is not 0."""

    def run_list(text, exit=0, files=()):
        for name, contents in [("config.yaml", text), *files]:
            (tmp_path / name).write_bytes(contents.encode())
        suite = build / "lib" / "libfailing_kernels_suite.so"
        done = kernelgate("list", "config.yaml", "--suite", suite, "--format", "json", cwd=tmp_path, exit=exit)
        if exit == 0:
            return json.loads(done.stdout)["cases"]
        assert done.stdout == ""
        return done.stderr

    return run_list


@pytest.mark.parametrize("start", ["", "\ufeff", "\r\n  "])
def test_jsonl_file_accepts_single_array(list_cases, start):
    files = [("shapes.jsonl", start + json.dumps([{"n": 1}, {"n": 2}], indent=2))]
    assert [case["axes"]["n"] for case in list_cases("ops: {twice: {workloads: shapes.jsonl}}", files=files)] == [1, 2]


def test_cases_vary_dtype_slowest_and_last_axis_fastest(list_cases):
    cases = list_cases("ops:\n  add:\n    dtype: [fp32, BF16]\n    axes: {cols: [3, 4], rows: [1, 2]}")
    assert [(case["dtype"], case["axes"]["cols"], case["axes"]["rows"]) for case in cases] == list(
        itertools.product(["float32", "bfloat16"], [3, 4], [1, 2])
    )
    assert [case["case"] for case in cases] == list(range(8))


def test_config_accepts_bom_crlf_and_number_notations(list_cases):
    text = "\ufeff---\r\nops:\r\n\r\n  add:  # comment\r\n    dtype: [half, torch.float16]\r\n    axes:\r\n"
    text += "      rows: 1\r\n      cols: [1e6, 1_000_000, 1000000.0, '1000000', 10**6]\r\n"
    assert [(case["dtype"], case["axes"]["cols"]) for case in list_cases(text)] == [("float16", 10**6)] * 10


def test_axes_parse_by_kind_and_use_defaults(list_cases):
    text = (
        "ops: {kinds: {workloads: [{n: 8}, {n: 4 * parts, parts: 3, eps: 1 / n, causal: True, mode: 07, index: long}]}}"
    )
    plain, given, *in_half = list_cases(text)
    assert plain["axes"] == {"n": 8, "parts": 1, "eps": 1e-6, "causal": False, "mode": "fast", "index": "int32"}
    assert given["axes"] == {"n": 12, "parts": 3, "eps": 1 / 12, "causal": True, "mode": "07", "index": "int64"}
    assert [case["dtype"] for case in in_half] == ["float16"] * 2
    assert plain["baseline"] == ""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("w.jsonl", '\ufeff{"rows":1}\r\n\r\n{"axes": {"rows": 2, "cols": 9}, "dtype": "bf16"}'),
        ("w.json", '[\n\t{"rows": 1},\n\t{"rows": 2, "cols": 9, "dtype": "bf16"}\n]'),
        ("W.JSONL", '{"rows": 1}\r{"rows": 2, "cols": 9, "dtype": "bf16"}\r'),
        ("w.jsonl", '[{"rows": 1},\n{"rows": 2, "cols": 9, "dtype": "bf16"}]'),
        ("w.yaml", "- rows: 1\n- {rows: 2, cols: 9, dtype: bf16}\n"),
    ],
)
def test_workload_files_inherit_op_axes(list_cases, name, text):
    cases = list_cases(f"ops: {{add: {{dtype: float32, axes: {{cols: 5}}, workloads: {name}}}}}", files=[(name, text)])
    assert [(case["dtype"], case["axes"]) for case in cases] == [
        ("float32", {"rows": 1, "cols": 5}),
        ("bfloat16", {"rows": 2, "cols": 9}),
    ]


def test_config_resolves_anchors_and_merge_keys(list_cases):
    text = "x-a: &a {dtype: fp16, axes: {rows: 1, cols: 2}}\nops:\n  add: *a\n  gelu: {dtype: bf16, <<: *a}"
    assert [(case["op"], case["dtype"]) for case in list_cases(text)] == [("add", "float16"), ("gelu", "bfloat16")]


def test_selected_cases_keep_indices_and_include_correctness(list_cases):
    text = "ops: {twice: {axes: {n: [1, 2, 3, 4]}, cases: {correctness: 1, performance: [2], profile: [3]}}}"
    assert {case["case"]: case["checks"] for case in list_cases(text)} == {
        1: ["correctness"],
        2: ["correctness", "performance"],
        3: ["correctness", "profile"],
    }


def test_kernel_list_includes_baseline(list_cases):
    (case,) = list_cases("ops: {twice: {axes: {n: 1}, kernels: [good], baseline: also_good}}")
    assert (case["kernels"], case["baseline"]) == (["also_good", "good"], "also_good")


TWICE = "ops:\n  twice:\n"
KINDS = "ops:\n  kinds:\n    axes:\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "config.yaml:1: there is no `ops:`"),
        ("- 1", "config.yaml:1: expected a map"),
        ("ops:\n", "config.yaml:1: ops: expected at least one op"),
        ("\nrepeat: 3", "config.yaml:2: repeat: unknown key 'repeat'; did you mean 'repeats'?"),
        ("repeats: 0", "repeats: expected a whole number, 1 or more, found '0'"),
        ("seed:\n\nops: {}", "config.yaml:1: seed: expected one value, found nothing"),
        ("device: gpu", "device: unknown device 'gpu'"),
        ("tolerance: {atol: -1}", "tolerance.atol: expected a number, 0 or more"),
        ("suites: missing.so", "suites: there is no file missing.so"),
        ("seed: 1\nseed: 2", "config.yaml:2: duplicate key 'seed'; it is also on line 1"),
        ("seed: 1\n---\nseed: 2", "config.yaml:3: a second document"),
        ("ops:\n\tadd: {}\n\t\taxes: 1", "not tabs"),
        ("ops: [1, 2", "syntax error"),
        ("ops: {add: }\nx-note: 'never closed\nseed: 3\n", "syntax error"),
        ("ops: &a {x: *a}", "inside its own anchor"),
        ("ops:\n  silu_mull:", "config.yaml:2: ops.silu_mull: unknown op 'silu_mull'; did you mean 'silu_mul'?"),
        (TWICE, "config.yaml:2: ops.twice: twice needs a value for the axis 'n'"),
        (TWICE + "    dtype: flaot32", "config.yaml:3: ops.twice.dtype: unknown dtype 'flaot32'; did you mean"),
        (TWICE + "    axes: {n: []}", "ops.twice.axes.n: the list is empty"),
        (TWICE + "    axes: {n: [1,024]}", "leading zero"),
        (TWICE + "    axes: {n: 1.5}", "config.yaml:3: ops.twice.axes.n:"),
        (TWICE + "    axes: {n: -4}", "ops.twice.axes.n: 'x' would have a size of -4"),
        (TWICE + "    axes: {n: 1}\n    baseline: god", "config.yaml:4: ops.twice.baseline: unknown kernel 'god'"),
        (TWICE + "    axes: {n: 1}\n    cases: {profile: [1]}", "cases.profile: there is no case 1; expected 0 to 0"),
        (TWICE + "    kernels: [reference, good]", "times the reference alone"),
        (TWICE + "    cases: {profile: every}", "expected all, none or a list"),
        (KINDS + "      n: 4\n      part: 2", "config.yaml:5: ops.kinds.axes.part: unknown axis 'part'; did you mean"),
        (KINDS + "      n: 4\n      parts: 3", "config.yaml:4: ops.kinds.axes.n: the shape of 'x'"),
        (KINDS + "      n: 4\n      half: 2", "this axis is always n // 2"),
        (KINDS + "      n: parts\n      parts: n", "depends on itself"),
        (KINDS + "      n: mode", "the axis 'mode' is not a number"),
        (KINDS + "      n: 4\n      causal: maybe", "expected true or false"),
    ],
)
def test_config_error_reports_location_and_expected_value(list_cases, text, message):
    assert message in list_cases(text, exit=2)


def test_workload_error_reports_workload_file(list_cases):
    files = [("w.jsonl", '{"n": 1}\n\n{"n": 1, "n": 2}\n')]
    assert "w.jsonl:3: duplicate key 'n'" in list_cases(TWICE + "    workloads: w.jsonl", exit=2, files=files)


EXPONENTIAL_ALIASES = "x-0: &a0 [1, 1]\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (16 * 2**20 + 1), "16 MiB"),
        ("ops: " + "[" * 64 + "]" * 64, "64 levels"),
        ("[" * 10**7, "64 levels"),
        ("- " * 10**6, "64 levels"),
        (EXPONENTIAL_ALIASES, "100,000 cases"),
        (f"ops: {{add: {{axes: {{rows: {list(range(400))}, cols: {list(range(251))}}}}}}}", "100,000 cases"),
        (f"ops: {{kinds: {{axes: {{n: {list(range(400))}, eps: {list(range(126))}}}}}}}", "100,000 cases"),
    ],
    ids=["size", "depth", "brackets", "dashes", "aliases", "sweep", "sweep_times_default_dtypes"],
)
def test_config_over_limit_is_rejected_with_limit(list_cases, text, message):
    assert message in list_cases(text, exit=2)


def test_sweep_at_case_limit_is_planned(list_cases):
    cases = list_cases(f"ops: {{add: {{dtype: fp32, axes: {{rows: {list(range(400))}, cols: {list(range(250))}}}}}}}")
    assert (len(cases), cases[-1]["axes"]) == (100_000, {"rows": 399, "cols": 249})


def test_mutated_config_is_rejected_with_location(kernelgate, tmp_path):
    # The appended `seed: -1` is always invalid, so no worker starts.
    original = "x-a: &a {rows: [1, 2], cols: 3}\nops:\n  add:\n    axes: {<<: *a}\n    cases: {profile: [0]}\n"
    generator = random.Random(1)
    path = tmp_path / "damaged.yaml"
    for _ in range(150):
        characters = list(original)
        for _ in range(generator.randint(1, 4)):
            characters[generator.randrange(len(characters))] = generator.choice(["", *"[]{},:&*!|>'\"%@?-#\t\n\0é"])
        path.write_text("".join(characters) + "\nseed: -1\n")
        assert f"{path}:" in kernelgate("list", path, exit=2, timeout=60, errors="replace").stderr

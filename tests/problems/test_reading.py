import json
import random
import re

import pytest

from kernelgate._base.definitions import Tolerance
from kernelgate._base.errors import UsageError


def get_dialect(suite):
    return suite.environment["problem"]["dialect"]


def test_dialect_is_detected_from_files(problem):
    assert get_dialect(problem.load_suite()) == "sol-execbench"
    assert get_dialect(problem.load_suite(dialect="triton-eval")) == "triton-eval"
    problem.workloads = [{"definition": "scale", "workload": problem.workload, "solution": None}]
    assert get_dialect(problem.load_suite()) == "flashinfer-bench"
    problem.workloads = [problem.workload]
    problem.workload["inputs"]["x"]["shape"] = [3, 5]
    assert get_dialect(problem.load_suite()) == "triton-eval"


def test_axes_resolve_in_order_and_workload_overrides_constant(problem):
    problem.definition["axes"] |= {
        "half": {"type": "expr", "expression": "cols // 2"},
        "more": {"type": "expr", "expression": "half / 2 + rows"},
    }
    problem.definition["inputs"]["x"]["shape"] = ["more", "half", "1"]
    problem.workload["axes"]["cols"] = 16
    assert problem.make_trial()["x"].value.shape == (44, 8, 1)


def test_workloads_with_equal_axes_get_uuid_axis(problem):
    problem.workloads += [problem.workload | {"uuid": "b"}, problem.workload, problem.workload | {"axes": {"rows": 2}}]
    assert [workload.axes for workload in problem.load_suite().ops[0].workloads] == [
        {"rows": 40, "workload": "a"},
        {"rows": 40, "workload": "b"},
        {"rows": 40, "workload": "a#2"},
        {"rows": 2},
    ]


def test_axis_constraints_are_checked_and_other_constraints_not_executed(problem):
    unchecked = f"open({str(problem.directory / 'ran')!r}, 'w') == rows"
    problem.definition["constraints"] = ["0 < rows <= cols and cols % 8 == 0", unchecked]
    assert problem.load_suite().environment["problem"]["unchecked_constraints"] == [unchecked]
    assert not (problem.directory / "ran").exists()
    problem.workloads.append(problem.workload | {"axes": {"rows": 65}})
    with pytest.raises(UsageError, match=r"workloads.jsonl:2: axes: .*rows <= cols"):
        problem.load_suite()


@pytest.mark.parametrize(
    ("stated", "dialect", "expected"),
    [
        ({"allow_negative_inf": True}, "auto", None),
        ({"required_matched_ratio": 0.5}, "auto", None),
        ({"max_atol": 0.5, "max_rtol": 0, "max_error_cap": 2}, "auto", Tolerance(0.5, 0, 0.99, 2)),
        ({"max_atol": 0.5}, "auto", Tolerance(0.5, 0.01, 0.99)),
        ({"max_atol": 0.5}, "triton-eval", Tolerance(0.5, 2**-10, 0.99, 0.01)),
    ],
)
def test_tolerance_applies_only_if_workload_states_atol_or_rtol(problem, stated, dialect, expected):
    problem.workload["tolerance"] = stated
    assert problem.load_suite(dialect=dialect).ops[0].workloads[0].tolerance == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("40", "4e1").replace("64", "6_4"),
        lambda text: text.replace("40", '"40"'),
        lambda text: text.replace("float32", "torch.FP32"),
        lambda text: f"[{text}]" if "uuid" in text else text,
        lambda text: text.replace('"axes"', '"notes_of_my_own": 1, "axes"'),
    ],
)
def test_bom_crlf_and_alternative_spellings_load_identically(problem, change):
    (clean,) = problem.load_suite().ops
    for path in problem.files.values():
        path.write_bytes(change(path.read_text()).encode())
    (op,) = problem.load_saved_suite().ops
    assert (op.axes, op.outputs, op.workloads) == (clean.axes, clean.outputs, clean.workloads)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "definition",
            '    "cols"',
            '    "colz"',
            r":16: inputs.x.shape\[1\]: 'colz' is not an axis; did you mean 'cols'",
        ),
        ("definition", '"float32"', '"flaot32"', r":18: inputs.x.dtype: .*float32"),
        ("definition", '"const"', '"cnst"', r":8: axes.cols.type: .*did you mean 'const'"),
        ("definition", '"value": 64', '"value": -1', r":9: axes.cols.value: expected a whole number"),
        ("definition", '"value": 64', '"value": 64,', r":9: not valid JSON: remove the comma"),
        ("definition", '"reference"', '"refrence"', r":34: refrence: unknown key; did you mean 'reference'"),
        ("definition", "def run", "def go", r":34: reference: it must define a function named run"),
        ("definition", "return x", "return return", r":34: reference: not valid Python.*line 2"),
        ("definition", '"y"', '"x"', r":26: outputs.x: an input has this name"),
        ("definition", '"k"', '"x"', r":20: inputs.x: duplicate key"),
        ("workloads", '"rows": 40', "", r":1: axes.rows: missing"),
        ("workloads", '"rows"', '"rws"', r":1: axes.rws: unknown key; did you mean 'rows'"),
        ("workloads", "40", "40.5", r":1: axes.rows: expected a whole number"),
        ("workloads", '"value": 3', '"value": null', r":1: inputs.k.value: missing; expected a number"),
        ("workloads", '"value": 3', '"value": NaN', r":1: inputs.k.value: expected a number, found NaN"),
        ("workloads", '"k"', '"kk"', r":1: inputs.kk: unknown key"),
        ("workloads", '"random"', '"custom"', r":1: inputs.x.type: .*custom_inputs_entrypoint"),
        ("workloads", '"random"', '"random", "distribution": "uniform", "low": 9', r":1: inputs.x.low: .*above"),
        (
            "workloads",
            '"random"',
            '"safetensors", "path": "no.st", "tensor_key": "x"',
            r":1: inputs.x.path: no file no.st",
        ),
        ("workloads", '"a"', "[" * 65 + "]" * 65, r":1: uuid: .*limit of 64"),
        ("workloads", '"a"', "[" * 100_000, r":1: uuid: .*limit of 64"),
        ("workloads", "}\n", "}\n" + "{}\n" * 100_000, r": 100,001 workloads.*limit of 100,000"),
        ("workloads", "}\n", "}" + " " * 2**24, r": .*limit of 16 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_error_names_file_line_and_key(problem, file, old, new, message):
    problem.save_files()
    path = problem.files[file]
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=re.escape(str(path)) + message):
        problem.load_saved_suite()


def iterate_entries(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_entries(value[key])


def test_corrupted_value_loads_or_raises_usage_error_with_location(problem):
    rng = random.Random(0)
    invalid_values = [None, True, -1, 1.5, 1e400, 10**30, "", "rows", "(", "\0", [], [[]], ["x"], {}, {"type": 1}]
    problem.definition["constraints"] = ["rows > 0"]
    problem.workload["tolerance"] = {"max_atol": 0.1}
    rejected_count = 0
    for _ in range(600):
        parent, key = rng.choice([*iterate_entries(problem.definition), *iterate_entries(problem.workloads)])
        original, parent[key] = parent[key], rng.choice(invalid_values)
        try:
            problem.load_suite(dialect=rng.choice(["auto", "triton-eval"]))
        except UsageError as error:
            assert re.match(r".*\.jsonl?:\d+: ", str(error)), (key, parent[key])
            rejected_count += 1
        parent[key] = original
    assert rejected_count > 300


@pytest.mark.parametrize("path", ["../main.py", "/tmp/main.py", "a/../../main.py", ""])
def test_solution_source_path_must_stay_inside_its_directory(problem, path):
    with pytest.raises(UsageError, match=r"sources\[0\].path: expected a relative path"):
        problem.load_suite(candidates=[problem.write_solution("s", {path: ""}, language="python")])


def test_every_public_problem_loads(root, problem):
    directories = sorted(path.parent for path in (root / "../shared/data/problems").glob("*/*/definition.json"))
    if not directories:
        pytest.skip("the public problems are not beside this checkout")
    for directory in directories:
        files = {"definition": directory / "definition.json", "workloads": directory / "workload.jsonl"}
        if "safetensors" in files["workloads"].read_text():
            with pytest.raises(UsageError, match=r"workload.jsonl:1: .*no file .*safetensors"):
                problem.load_saved_suite(**files)
            continue
        suite = problem.load_saved_suite(**files)
        assert directory.parent.name.startswith(get_dialect(suite))
        keys = [json.dumps(workload.axes) for workload in suite.ops[0].workloads]
        assert len(set(keys)) == len(files["workloads"].read_text().splitlines())

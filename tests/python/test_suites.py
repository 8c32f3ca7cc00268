"""kg.op, @kg.reference and @kg.kernel, through `kernelgate run`."""

import pytest

HEADER = "import os, torch\nimport kernelgate as kg\n"

SUITE = """
(kg.op("lookup").input("table", ["rows", "cols"]).input("ids", ["picks"]).dtype(torch.int64)
   .factory(lambda call: torch.randperm(len(call.tensors["table"]))[: call.axes["picks"]]).constant()
   .scalar("scale", 0.5).axis("wide", torch.float64).derived("picks", "rows // 2")
   .output("out", ["picks", "cols"]).output("count", []).dtype("int32").flops("picks * cols"))

@kg.reference("lookup")
def gather_rows(table, ids, scale):
    return table[ids] * scale, len(ids)

@kg.kernel("lookup")
def return_dict(table, ids, scale, *, picks, wide):
    return {"count": picks, "out": (table.to(wide)[ids] * scale).to(table.dtype)}

@kg.kernel("lookup", setup=lambda table, ids, scale: table * scale)
def use_setup_state(table, ids, scale, *, state):
    return state[ids], len(ids)

@kg.kernel("lookup", writes_outputs=True, tune={"skip": [0, 1, 2]}, supports=lambda call: call.axes["skip"] < 2)
def write_outputs(table, ids, scale, out, count, *, skip):
    out[skip:] = table[ids[skip:]] * scale
    count.fill_(len(ids))

@kg.kernel("lookup", dtypes=[torch.float16])
def require_float16(table, ids, scale):
    raise AssertionError

@kg.kernel("lookup")
def abort_process(table, ids, scale):
    os.abort()

@kg.kernel("lookup", clobbers="table")
def clobber_table(table, ids, scale):
    print("kernels may print")
    return table.mul_(scale)[ids], len(ids)

kg.op("shuffle").input("x", ["n"]).output("out", ["n"]).check(
    lambda call: None if call.tensors["out"].sort()[0].equal(call.tensors["x"].sort()[0]) else "values were lost")
kg.kernel("shuffle", "flips")(lambda x: x.flip(0))
kg.kernel("shuffle", "repeats")(lambda x: x[:1].repeat(len(x)))

kg.kernel("gelu", "from_python")(torch.nn.functional.gelu)
"""

PATCHING_SUITE = """
torch.nn.functional.gelu = torch.nn.functional.relu
kg.kernel("gelu", "patches_on_import")(torch._C._nn.gelu)
"""

CONFIG = """
repeats: 2
ops:
  lookup: {axes: {rows: 80, cols: 64, scale: 3.0}}
  shuffle: {axes: {n: 100}}
  gelu: {axes: {rows: 40, cols: 64}}
"""


def test_python_suite_supports_all_registration_options(kernelgate, tmp_path, device):
    for name, text in {"a.py": HEADER + PATCHING_SUITE, "b.py": HEADER + SUITE, "c.yaml": CONFIG}.items():
        (tmp_path / name).write_text(text)
    suites = ["--suite", "a.py", "--suite", "b.py"]
    rows = kernelgate("run", "c.yaml", *suites, "--device", device, "--format", "json", cwd=tmp_path, exit=1).rows
    assert {row["kernel"]: row["verdict"] for row in rows} == {
        "return_dict": "correct",
        "use_setup_state": "correct",
        "write_outputs[skip=0]": "correct",
        "write_outputs[skip=1]": "wrong",
        "write_outputs[skip=2]": "unsupported",
        "require_float16": "unsupported",
        "abort_process": "crashed",
        "clobber_table": "correct",
        "flips": "correct",
        "repeats": "wrong",
        "vectorized": "correct",
        "patches_on_import": "wrong",
        "from_python": "correct",
    }, rows


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('kg.kernel("gleu", "k")(torch.relu)', "did you mean 'gelu'"),
        ('kg.op("f").input("x", ["n"]).output("y", ["n"]); kg.kernel("f", "k")(lambda x, y: x)', "must take (x)"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_invalid_suite_exits_2_with_source_line(kernelgate, tmp_path, source, message):
    (tmp_path / "suite.py").write_text(HEADER + source + "\n")
    (tmp_path / "c.yaml").write_text("ops: {gelu: {axes: {rows: 4, cols: 4}}}\n")
    error = kernelgate("run", "c.yaml", "--suite", "suite.py", cwd=tmp_path, exit=2).stderr
    assert message in error
    assert "suite.py:3" in error or 'suite.py", line 3' in error


def test_registration_errors_name_caller_location():
    import kernelgate as kg

    with pytest.raises(kg.UsageError, match=r"test_suites.py:\d+: .in_place\(\) must follow the input"):
        kg.op("f").output("y", ["n"]).in_place()
    with pytest.raises(kg.UsageError, match="name the op first"):
        kg.kernel(print)
    with pytest.raises(kg.UsageError, match=r"test_suites.py:\d+: unknown dtype 'bfloat17'"):
        kg.kernel("f", dtypes=["bfloat17"])(print)

"""The `kernelgate convert` command and the module that it generates."""

import json
import sys

import pytest

import kernelgate as kg

MODEL = """
import collections, torch
from torch import nn

Output = collections.namedtuple("Output", ["weights", "note"])
UNSAFE_NAME = "a'\\"\\"\\"\\n{x}\\\\ é); raise SystemExit #"

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({UNSAFE_NAME: nn.Linear(8, 8), "torch": nn.Linear(8, 8)})
        self.dropout = nn.Dropout()

    def forward(self, torch, triton_mul):
        hidden = nn.functional.silu(self.layers[UNSAFE_NAME](torch)) * self.layers["torch"](triton_mul[UNSAFE_NAME])
        return Output(self.dropout(hidden).softmax(-1), UNSAFE_NAME)

model = Model()
inputs = {f"{UNSAFE_NAME}{rows}": [torch.randn(rows, 8), {UNSAFE_NAME: torch.randn(rows, 8)}] for rows in (1, 5)}
"""

CLIENT_SCRIPT = """
import sys
sys.modules["kernelgate"] = None
import torch
import my_model, my_model_triton as written

device = sys.argv[1]
model, ran = my_model.model.to(device).eval(), []
model.register_forward_hook(lambda *_: ran.append("original"))

def check_is_converted(rows):
    inputs = torch.randn(rows, 8, device=device), {my_model.UNSAFE_NAME: torch.randn(rows, 8, device=device)}
    ran.clear()
    got, converted = written.forward(model, *inputs), not ran
    assert type(got) is my_model.Output and got.note == my_model.UNSAFE_NAME
    if not model.training:
        torch.testing.assert_close(got.weights, model(*inputs).weights)
    return converted

assert not check_is_converted(5)
with torch.no_grad():
    assert [check_is_converted(rows) for rows in (1, 5, 5, 6)] == [True, True, True, False]
    assert any(written.triton_silu_mul.plans.values()) and any(written.triton_softmax.plans.values())
    model.train()
    assert not check_is_converted(5)
x = torch.randn(3, 5, 7, device=device)
for y in (x[0].T.contiguous().T, x.double(), x.clone().requires_grad_()):
    got = written.triton_silu_mul(x, y)
    torch.testing.assert_close(got, torch.nn.functional.silu(x) * y)
    assert got.requires_grad == y.requires_grad
"""


@pytest.fixture
def triton_environment(device):
    return {"TRITON_INTERPRET": str(int(device == "cpu"))}


def test_generated_module_is_deterministic_and_runs_without_kernelgate(
    kernelgate, run_program, tmp_path, device, triton_environment
):
    (tmp_path / "my_model.py").write_text(MODEL)
    (tmp_path / "user.py").write_text(CLIENT_SCRIPT)
    command = ["convert", "my_model.py", "--device", device, "--no-timing"]
    table = kernelgate(
        *command, "--out", ".", cwd=tmp_path, env=triton_environment | {"PYTHONHASHSEED": "1"}, exit=0
    ).stdout
    assert "silu_mul" in table and "linear ×2" in table and "\\n{x}" in table
    run_program(sys.executable, "user.py", device, cwd=tmp_path, env=triton_environment, exit=0)

    second_command = [*command, "--out", "again.py", "--format", "json"]
    printed = json.loads(
        kernelgate(*second_command, cwd=tmp_path, env=triton_environment | {"PYTHONHASHSEED": "2"}, exit=0).stdout
    )
    assert printed["source"] == (tmp_path / "again.py").read_text() == (tmp_path / "my_model_triton.py").read_text()
    assert [kernel["status"] for kernel in printed["kernels"]] == ["kept"] * 4 and len(printed["whole"]) == 2
    assert json.loads((tmp_path / "conversion.json").read_text())["format"] == 1
    assert len(json.loads((tmp_path / "results.json").read_text())["rows"]) == 6


def test_command_exit_code_reflects_conversion_result(convert, device, tmp_path, capsys, monkeypatch):
    from kernelgate.conversion import command, expressions

    file = tmp_path / "model.py"

    def run_convert(body, *options):
        file.write_text(f"import torch\nmodel = lambda x: {body}\ninputs = [torch.randn(4, 4)]\n")
        return command.main([str(file), "--device", device, "--no-timing", *options]), capsys.readouterr().out

    code, table = run_convert("x.relu().view(-1)", "--dtype", "bf16")
    assert code == 0 and "bfloat16[4, 4]" in table and "4x4" in table and "Left alone" not in table
    code, table = run_convert("x.exp()")
    assert code == 2 and "Nothing was converted" in table
    with pytest.raises(kg.UsageError, match="not overwritten"):
        run_convert("x.relu()", "--out", str(file))
    monkeypatch.setitem(expressions.EXPRESSIONS, "relu", "{0}")
    code, table = run_convert("x.relu()", "--out", str(tmp_path / "out"))
    assert code == 1 and "rejected" in table and not list((tmp_path / "out").glob("*.py"))


def test_command_reports_missing_gpu_and_interpreter(kernelgate):
    env = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    process = kernelgate("convert", "examples/models/gelu_linear.py", env=env, exit=2)
    assert "need a GPU" in process.stderr and "TRITON_INTERPRET=1" in process.stderr and not process.stdout


def test_help_does_not_import_torch(run_program):
    code = "import sys; sys.modules['torch'] = None; from kernelgate.conversion.command import main; main(['--help'])"
    assert "--stress" in run_program(sys.executable, "-c", code, exit=0).stdout


def test_documented_examples_run(convert, device, doc_examples):
    for example in doc_examples("docs/conversion.md", "python"):
        exec(example, {"__name__": "example"})

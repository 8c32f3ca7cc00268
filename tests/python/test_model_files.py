"""The FILE of `kernelgate convert` and `kernelgate matrix`."""

import json

import pytest
import torch

import kernelgate as kg
from kernelgate._api.model_file import load_model_file

HEADER = "import torch\nimport kernelgate as kg\n"


def test_load_model_file_seeds_weights_and_preserves_rng_state(root):
    state = torch.get_rng_state()
    first, second = (load_model_file(root / "examples/models/gelu_linear.py") for _ in range(2))
    assert first.model[1].weight.equal(second.model[1].weight)
    assert torch.get_rng_state().equal(state)
    assert list(first.cases) == ["batch 1", "batch 8", "batch 32"]
    assert not first.model.training


def test_load_model_file_accepts_kernelbench_problem(root):
    file = load_model_file(root / "examples/problems/kernelbench/linear_relu.py")
    [inputs] = file.cases.values()
    assert kg.check(file.model, file.model, inputs, device="cpu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs = []", "does not define `model`"),
        ("model = torch.relu", "does not define `inputs`"),
        ("model = torch.nn.ReLU\ninputs = []", r"model = ReLU\(\.\.\.\)"),
        ("model = 3\ninputs = []", "expected a module or a function"),
        ("model = torch.relu\ninputs = {'x': kg.random(8)}", "list of positional arguments"),
        ("model = torch.nn.Linear(1)", r"(?s)TypeError.*line 3"),
        ("model = (", "SyntaxError"),
    ],
)
def test_invalid_model_file_raises_usage_error(tmp_path, text, message):
    (tmp_path / "model.py").write_text(HEADER + text)
    with pytest.raises(kg.UsageError, match=message):
        load_model_file(tmp_path / "model.py")


@pytest.mark.parametrize("command", [["convert"], ["matrix", "--runtimes", "eager", "--precisions", "fp32"]])
def test_model_file_output_is_redirected_to_stderr(kernelgate, tmp_path, command):
    text = "print('loading')\nmodel = torch.relu\ninputs = lambda: print('drawing') or [torch.randn(40, 64)]\n"
    (tmp_path / "model.py").write_text(HEADER + text)
    options = ["--device", "cpu", "--repeats", "2", "--format", "json"]
    done = kernelgate(command[0], tmp_path / "model.py", *command[1:], *options, exit=0, env={"TRITON_INTERPRET": "1"})
    assert json.loads(done.stdout)["format"] == 1
    assert "loading" in done.stderr and "drawing" in done.stderr

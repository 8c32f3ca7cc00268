"""The models written for Triton Inference Server."""

import importlib.util
import runpy
import sys
from pathlib import Path

import pytest
import torch

import kernelgate as kg
from kernelgate import runtimes
from kernelgate.precisions import repository
from kernelgate.precisions.cells import CellKey
from kernelgate.precisions.evaluation import CaseEvaluator, EvaluationSettings
from kernelgate.runtimes.source import Source

WRITE_TRITON = """
import pathlib, runpy, sys, torch, kernelgate as kg
from kernelgate.precisions.evaluation import CaseEvaluator, CellKey, EvaluationSettings
model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(64, 32)).requires_grad_(False)
directory = pathlib.Path(sys.argv[1])
case = CaseEvaluator(model, [kg.random((8, 64))], EvaluationSettings("cpu", None, {}), directory, print)
case.write_cell_model(CellKey("", "triton", "fp16"), directory / "m")
kernels = runpy.run_path(str(directory / "m/1/model.py"))["load"]("cpu")
kernels.func.__globals__["run"] = lambda *tensors: sys.exit(7)
with torch.no_grad():
    kernels(torch.randn(8, 64))
"""


@pytest.fixture(scope="module")
def parse_config():
    """Parses with the server's protobuf schema, loaded by path because importing its package needs gRPC."""
    if not (package := importlib.util.find_spec("tritonclient")):
        pytest.skip("needs tritonclient")
    from google.protobuf import text_format

    schema = runpy.run_path(str(Path(package.origin).parent / "grpc/model_config_pb2.py"))
    return lambda directory: text_format.Parse((directory / "config.pbtxt").read_text(), schema["ModelConfig"]())


def test_config_matches_server_schema(parse_config, tmp_path):
    source = Source(lambda x, n: (x.sum(), x > n), [torch.ones(2, 3), torch.tensor(1)])
    deployment = runtimes.Deployment("onnxruntime", {"use_tf32": "0"})
    repository.write_model(tmp_path / "net", source, runtimes.Built(source.function, save=lambda directory: deployment))
    config = parse_config(tmp_path / "net")
    types = config.input[0].DESCRIPTOR.fields_by_name["data_type"].enum_type.values_by_number
    tensors = [*config.input, *config.output]
    assert (config.name, config.backend, config.max_batch_size) == ("net", "onnxruntime", 0)
    assert [(t.name, types[t.data_type].name, t.dims, t.HasField("reshape")) for t in tensors] == [
        ("input0", "TYPE_FP32", [2, 3], False),
        ("input1", "TYPE_INT64", [1], True),
        ("output0", "TYPE_FP32", [1], True),
        ("output1", "TYPE_BOOL", [2, 3], False),
    ]
    (provider,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (provider.name, dict(provider.parameters)) == ("cuda", {"use_tf32": "0"})


@pytest.mark.parametrize(("runtime", "precision"), [("eager", "fp8"), ("eager", "bf16"), ("compile", "int8")])
def test_pytorch_model_loads_without_kernelgate(device, tmp_path, runtime, precision):
    weight = torch.randn(32, 64, device=device) / 8

    def run_model(x):
        return x.relu() @ weight.T

    case = CaseEvaluator(
        run_model, [kg.random((8, 64))], EvaluationSettings(device, None, {}), tmp_path, lambda _: None
    )
    case.write_cell_model(CellKey("", runtime, precision), tmp_path / "net")
    assert "kernelgate" not in (tmp_path / "net/1/model.py").read_text()
    x = torch.randn(8, 64, device=device)
    with torch.no_grad():
        (result,) = runpy.run_path(str(tmp_path / "net/1/model.py"))["load"](x.device)(x)
    assert 1e-4 < (result - run_model(x)).norm() / result.norm() < 0.1


def test_converted_model_runs_its_saved_kernels(run_program, tmp_path):
    run_program(sys.executable, "-c", WRITE_TRITON, tmp_path, env={"TRITON_INTERPRET": "1"}, exit=7)


def test_reinstalling_model_keeps_user_files(tmp_path):
    source = Source(torch.relu, [torch.ones(2)])
    for name in ("old", "new"):

        def save_model(directory, name=name):
            (directory / name).touch()
            return runtimes.Deployment(name)

        repository.require_replaceable_model(tmp_path / "net")
        repository.write_model(tmp_path / name / "net", source, runtimes.Built(torch.relu, save=save_model))
        repository.install_model(tmp_path / name / "net", tmp_path / "net")
        (tmp_path / "net" / f"labels-{name}.txt").touch()
    found = sorted(str(path.relative_to(tmp_path / "net")) for path in (tmp_path / "net").rglob("*"))
    assert found == ["1", "1/new", "config.pbtxt", "labels-new.txt", "labels-old.txt"]


def test_model_names_are_sanitized_and_distinct():
    names = repository.make_model_names("../net", ["a b", "a/b", '"'])
    assert list(names.values()) == ["net_a_b", "net_a_b__1", "net"]

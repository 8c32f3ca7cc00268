"""Runtime discovery and the `kernelgate runtimes` command."""

import json
import sys

import pytest

import kernelgate as kg
from kernelgate import runtimes

BUILT_IN = ["eager", "compile", "triton", "onnxruntime", "tensorrt"]
PLUGINS = """
from kernelgate.runtimes import Capabilities, Runtime

class MissingPackages(Runtime):
    capabilities = Capabilities(devices=["cpu"], packages=["json", "absent_a|absent_b"])
    def build(self, source, precision): ...

class FailingCheck(MissingPackages):
    def why_unavailable(self, device, dtype=None, precision="fp32"):
        raise OSError("no licence")
"""
ENTRY_POINTS = """
[kernelgate.runtimes]
aot_eager = aot_runtime:AotEager
missing_packages = plugins:MissingPackages
failing_check = plugins:FailingCheck
missing = no_such_module:Anything
exiting = exiting:Anything
wrong_type = builtins:dict
eager = plugins:MissingPackages
"""


@pytest.fixture(scope="module")
def plugin_environment(tmp_path_factory, doc_examples):
    """Environment variables under which Python finds the plugins above and the one in the documentation."""
    site_directory = tmp_path_factory.mktemp("site")
    (site_directory / "plugins.py").write_text(PLUGINS)
    (site_directory / "aot_runtime.py").write_text(doc_examples("docs/runtimes.md", "python")[-1])
    (site_directory / "exiting.py").write_text("raise SystemExit(3)")
    (info := site_directory / "plugins-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return {"PYTHONPATH": ":".join([str(site_directory), *sys.path]), "TRITON_INTERPRET": "0"}


def test_listing_gives_reasons_and_isolates_broken_plugins(kernelgate, plugin_environment):
    listing = json.loads(kernelgate("runtimes", "--format", "json", env=plugin_environment, exit=0).stdout)
    devices_by_name = {runtime["name"]: runtime["devices"] for runtime in listing["runtimes"]}
    reasons = {name: devices["cpu"]["reason"] for name, devices in devices_by_name.items()}
    assert listing["format"] == 1
    assert list(devices_by_name)[:5] == BUILT_IN
    assert reasons["eager"] == reasons["aot_eager"] == ""
    assert devices_by_name["eager"]["cpu"]["precisions"] == ["fp32", "fp16", "bf16", "int8", "fp8"]
    assert reasons["missing_packages"] == "needs the Python package absent_a or absent_b"
    assert devices_by_name["missing_packages"]["cuda"]["reason"] == "runs only on cpu"
    assert "TRITON_INTERPRET=1" in reasons["triton"]
    assert "no licence" in reasons["failing_check"]
    assert "no_such_module" in reasons["missing"]
    assert "SystemExit" in reasons["exiting"]
    assert "not a subclass" in reasons["wrong_type"]


def test_documented_plugin_passes_gate(run_program, plugin_environment):
    script = """
import torch, kernelgate as kg
from kernelgate import runtimes
layer = torch.nn.Linear(64, 64).requires_grad_(False)
kg.assert_correct(layer, runtimes.build("aot_eager", layer, [torch.randn(8, 64)]), [kg.random((8, 64))])
"""
    run_program(sys.executable, "-c", script, env=plugin_environment, exit=0)


def test_available_imports_no_runtime_package(run_program):
    script = """
import sys
from kernelgate import runtimes
assert "eager" in runtimes.available("cpu")
print(sorted({"torch", "triton", "onnx", "onnxruntime"} & set(sys.modules)))
"""
    assert run_program(sys.executable, "-c", script, exit=0).stdout == "[]\n"


def test_table_shows_unavailability_reason(capsys):
    from kernelgate.runtimes.command import main

    assert main([]) == 0
    assert "tensorrt: TensorRT" in (table := capsys.readouterr().out)
    assert "  cpu   unavailable: runs only on cuda\n" in table


def test_unknown_runtime_error_suggests_closest_name():
    with pytest.raises(kg.UsageError, match=r"unknown runtime 'onxruntime'.*onnxruntime"):
        runtimes.find("onxruntime")


def test_why_unavailable_checks_dtype_precision_and_device(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert "truncates" in runtimes.why_unavailable("triton", "cpu", precision="bf16")
    assert runtimes.why_unavailable("triton", "cpu", "torch.float64") == "does not support dtype float64"
    assert runtimes.why_unavailable("eager", "cpu", precision="nvfp4") == "does not support precision nvfp4"
    assert runtimes.why_unavailable("eager", "cpu", precision="tf32") == "TF32 exists only on a GPU"
    assert runtimes.why_unavailable("eager", "cuda:99") == "there is no GPU"


@pytest.mark.gpu
def test_why_unavailable_checks_compute_capability():
    class FutureGpuRuntime(runtimes.Runtime):
        capabilities = runtimes.Capabilities(compute_capability=(99, 0))
        build = None

    assert FutureGpuRuntime().why_unavailable("cuda").startswith("needs compute capability 99.0, and this GPU has ")

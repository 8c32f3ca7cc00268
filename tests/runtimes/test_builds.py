"""The functions that `runtimes.build` returns."""

import pytest
import torch

import kernelgate as kg
from kernelgate import runtimes
from kernelgate.runtimes.onnx_runtime import open_session
from kernelgate.runtimes.source import Source

WEIGHT = torch.randn(48, 64, generator=torch.Generator().manual_seed(0))


def require_runtime(name, device):
    if reason := runtimes.why_unavailable(name, device):
        pytest.skip(f"{name}: {reason}")


def build_or_skip(name, function, arguments):
    try:
        return runtimes.build(name, function, arguments)
    except kg.Unsupported as error:
        # Only TensorRT for RTX, on a GPU that it does not list, reports a failed build as unsupported.
        if not isinstance(error.__cause__, runtimes.BuildError):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module", params=["onnxruntime", "tensorrt"])
def engine(request, device):
    """(runtime name, function with nested arguments, input factory, built function) for each exporting runtime."""
    require_runtime(request.param, device)
    weight = WEIGHT.to(device)

    def compute_nested(pair, scale, unused):
        hidden = torch.nn.functional.gelu(pair["x"] @ weight.T) * scale
        return {"sum": hidden + pair["y"], "rest": (None, hidden > 100, 3)}

    def make_inputs():
        pair = {"x": torch.randn(64, 32, device=device).T, "y": torch.randn(48, device=device)}
        return [pair, 0.5, torch.randn(3, device=device)]

    return request.param, compute_nested, make_inputs, build_or_skip(request.param, compute_nested, make_inputs())


def test_engine_passes_gate_and_timing_with_nested_strided_arguments(engine):
    _, compute_nested, make_inputs, built = engine
    (row,) = kg.compare(compute_nested, built, make_inputs, warmup=1, repeats=4)
    assert row and row.speedup, row


def test_engine_does_not_overwrite_earlier_result(engine):
    _, compute_nested, make_inputs, built = engine
    arguments = make_inputs()
    first = built(*arguments)["sum"]
    built(*make_inputs())
    torch.testing.assert_close(first, compute_nested(*arguments)["sum"], rtol=1e-4, atol=1e-4)


def test_engine_raises_unsupported_for_other_scalars_shapes_or_gradients(engine):
    _, _, make_inputs, built = engine
    pair, scale, unused = make_inputs()
    with pytest.raises(kg.Unsupported, match="other arguments"):
        built(pair, 0.25, unused)
    with pytest.raises(kg.Unsupported, match=r"built for torch.float32 \[32, 64\]"):
        built({**pair, "x": pair["x"][:8]}, scale, unused)
    with pytest.raises(kg.Unsupported, match="require gradients"):
        built({**pair, "y": pair["y"].clone().requires_grad_()}, scale, unused)


def test_dict_key_order_does_not_swap_inputs():
    require_runtime("onnxruntime", "cpu")
    a, b = torch.randn(2, 8)
    built = runtimes.build("onnxruntime", lambda pair: pair["a"] - pair["b"], [{"a": a, "b": b}])
    assert built({"b": b, "a": a}).equal(a - b)


@pytest.mark.gpu
@pytest.mark.parametrize("name", runtimes.names())
def test_results_are_ordered_on_current_stream(name):
    require_runtime(name, "cuda")
    model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(256, 256)).cuda().requires_grad_(False)
    x, values = torch.zeros(32, 256, device="cuda"), torch.randn(32, 256, device="cuda")
    built = build_or_skip(name, model, [x])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        result = built(x.copy_(values)).cpu()
    # TF32 would exceed this tolerance.
    torch.testing.assert_close(result, model(values).cpu(), rtol=1e-5, atol=1e-5)


def test_in_place_update_is_unsupported_and_preserves_example():
    require_runtime("onnxruntime", "cpu")
    x = torch.ones(4)
    with pytest.raises(kg.Unsupported, match="in place"):
        runtimes.build("onnxruntime", lambda x: x.mul_(2), [x])
    assert x.tolist() == [1] * 4


def test_buffer_update_and_float_result_are_unsupported():
    require_runtime("onnxruntime", "cpu")
    training = torch.nn.BatchNorm1d(4)
    with pytest.raises(kg.Unsupported, match="a buffer in place"):
        runtimes.build("onnxruntime", training, [torch.ones(8, 4)])
    assert training.running_mean.tolist() == [0] * 4
    with pytest.raises(kg.Unsupported, match="Python float"):
        runtimes.build("onnxruntime", lambda x: (x, x.sum().item()), [torch.ones(4)])


def test_build_removes_temporary_files(monkeypatch, tmp_path):
    require_runtime("onnxruntime", "cpu")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    built = runtimes.build("onnxruntime", torch.relu, [torch.ones(4)])
    assert not list(tmp_path.glob("kernelgate-*"))
    assert built(-torch.ones(4)).tolist() == [0] * 4


def test_export_error_names_stage_and_node():
    require_runtime("onnxruntime", "cpu")
    with pytest.raises(kg.CompileError, match=r"onnxruntime: export failed at \w+ \(aten.special_airy_ai.default\)"):
        runtimes.build("onnxruntime", torch.special.airy_ai, [torch.ones(4)])


def test_unavailable_runtime_raises_unsupported():
    with pytest.raises(kg.Unsupported, match="tensorrt: runs only on cuda"):
        runtimes.build("tensorrt", torch.relu, [torch.ones(4)])


@pytest.fixture(scope="module")
def relu_onnx_path(tmp_path_factory):
    require_runtime("onnxruntime", "cpu")
    return Source(torch.relu, [torch.ones(4)], cache_directory=tmp_path_factory.mktemp("relu")).onnx()


def test_open_session_rejects_provider_that_does_not_load(relu_onnx_path, tmp_path):
    """By default, ONNX Runtime would only warn and run on the CPU."""
    import onnxruntime

    absent = "OpenVINOExecutionProvider"
    assert absent not in onnxruntime.get_available_providers()
    with pytest.raises(runtimes.BuildError, match="everything would run on the CPU"), pytest.warns(UserWarning):
        open_session(relu_onnx_path, absent, {}, tmp_path / "calls")


def test_open_session_names_node_that_would_fall_back_to_cpu(relu_onnx_path, tmp_path):
    import onnxruntime

    provider = "AzureExecutionProvider"  # It loads, but has no kernel for any standard operator.
    if provider not in onnxruntime.get_available_providers():
        pytest.skip(f"this build of ONNX Runtime has no {provider}")
    with pytest.raises(runtimes.BuildError, match=rf"at node_relu \(Relu\): {provider} cannot run it"):
        open_session(relu_onnx_path, provider, {}, tmp_path / "calls")


def test_tf32_is_enabled_only_during_call():
    def scale_by_tf32_flags(x):
        return x * torch.backends.cuda.matmul.allow_tf32 * torch.backends.cudnn.allow_tf32

    built = runtimes.find("eager").build(Source(scale_by_tf32_flags, [torch.ones(64)]), "tf32")
    with torch.backends.cudnn.flags(enabled=True):
        kg.assert_correct(torch.clone, built.function, [kg.random(64)])


def test_documented_example_runs(doc_examples):
    require_runtime("onnxruntime", "cpu")
    exec(doc_examples("docs/runtimes.md", "python")[0], {})

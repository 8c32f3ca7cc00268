"""The gate accepts a correct cell at its precision, and rejects a faulty one."""

import dataclasses
import importlib.util

import pytest
import torch
from torch import nn

import kernelgate as kg
from kernelgate import runtimes
from kernelgate.precisions.cells import CellKey
from kernelgate.precisions.evaluation import CaseEvaluator, EvaluationSettings
from kernelgate.runtimes import tensor_rt
from kernelgate.runtimes.layers import get_layers
from kernelgate.runtimes.scaled_matmul import quantize_linear_layers

SEEDS = range(3)


class Residual(nn.Conv2d):
    def forward(self, x):
        return x + super().forward(x)


MODELS = {
    "encoder": lambda: (nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), (1, 32, 64)),
    "one row": lambda: (nn.Sequential(nn.GELU(), nn.Linear(128, 128)), (1, 128)),
    "convolutions": lambda: (
        nn.Sequential(
            *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), Residual(32, 32, 3, padding="same")),
            *(nn.Flatten(), nn.Linear(1152, 64)),
        ),
        (4, 16, 8, 8),
    ),
}


@pytest.fixture(scope="module")
def get_case(device, tmp_path_factory):
    cases = {}

    def get_cached_case(name):
        if name not in cases:
            torch.manual_seed(1)
            model, shape = MODELS[name]()
            model = model.to(device).eval().requires_grad_(False)
            settings = EvaluationSettings(device, None, {"warmup": 0, "repeats": 2})
            cases[name] = CaseEvaluator(
                model, [kg.random(shape)], settings, tmp_path_factory.mktemp("case"), lambda _: None
            )
        return cases[name]

    return get_cached_case


def build_or_skip(case, runtime, precision):
    if reason := runtimes.why_unavailable(runtime, case.settings.device, None, precision):
        pytest.skip(f"{runtime}: {reason}")
    try:
        return case.build_cell(runtime, precision)[0]
    except kg.Unsupported as error:
        if runtime != "tensorrt":
            raise
        pytest.skip(str(error))


def gate_with_seeds(case, function, precision, scheme):
    settings = case.settings
    try:
        for seed in SEEDS:
            case.settings = dataclasses.replace(settings, options={"seed": seed})
            yield case.gate_function(function, precision, scheme, timed=False)
    finally:
        case.settings = settings


def collect_verdicts(*arguments):
    return {row.verdict for row in gate_with_seeds(*arguments)}


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize("runtime", ["eager", "onnxruntime", "tensorrt"])
@pytest.mark.parametrize("model", MODELS)
def test_correct_cell_passes_gate(get_case, model, runtime, precision):
    case = get_case(model)
    built = build_or_skip(case, runtime, precision)
    found = list(gate_with_seeds(case, built.function, precision, built.scheme))
    assert all(found), "\n".join(map(repr, found))


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_coarser_build_fails_at_finer_precision(get_case, precision):
    case = get_case("encoder")
    finer = {"fp16": "fp32", "bf16": "fp16", "int8": "fp16", "fp8": "int8"}[precision]
    coarse, fine = build_or_skip(case, "eager", precision), build_or_skip(case, "eager", finer)
    assert collect_verdicts(case, coarse.function, finer, fine.scheme) == {"wrong"}


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
@pytest.mark.parametrize("fault", ["none", "scale", "dropped layer"])
def test_fault_in_one_layer_is_rejected(get_case, precision, fault):
    case = get_case("encoder")
    graph = case.source.graph(torch.float16 if precision == "fp16" else None)
    scheme = None if precision == "fp16" else quantize_linear_layers(graph, precision, torch.float32)
    factor = {"none": 1, "scale": 1.25 if precision == "fp8" else 1.1, "dropped layer": 0}[fault]
    get_layers(graph)["layer_linear2"].register_forward_hook(lambda layer, inputs, output: output * factor)
    assert collect_verdicts(case, case.source.nested(graph), precision, scheme) == {
        "correct" if fault == "none" else "wrong"
    }


@pytest.mark.parametrize("factor", [0.25, 8])
def test_miscalibrated_static_scales_are_rejected(get_case, tmp_path, factor):
    case = get_case("one row")
    sets = [[tensor * factor for tensor in tensors] for tensors in case.source.calibration()]
    miscalibrated = CaseEvaluator(case.source.function, case.inputs, case.settings, tmp_path, lambda _: None)
    miscalibrated.source.calibration = lambda: iter(sets)
    built = build_or_skip(miscalibrated, "onnxruntime", "int8")
    assert collect_verdicts(case, built.function, "int8", built.scheme) == {"wrong"}


def test_large_input_trial_detects_overflow(get_case):
    case = get_case("one row")
    built = build_or_skip(case, "onnxruntime", "fp8")

    def run_without_saturation(x):
        return built.function(x) + torch.where(x.abs().max() > 20, torch.nan, 0)

    row = case.gate_function(run_without_saturation, "fp8", built.scheme, timed=False)
    assert row.verdict == "wrong" and "× 32" in row.detail


@pytest.mark.parametrize("recipe", [True, False])
def test_trial_inputs_differ_from_calibration_inputs(tmp_path, recipe):
    seen = []

    def record_input(x):
        seen.append(x.clone())
        return x * 2

    inputs = [kg.random((4, 64))] if recipe else lambda: [torch.randn(4, 64)]
    case = CaseEvaluator(lambda x: x * 2, inputs, EvaluationSettings("cpu", None, {}), tmp_path, lambda _: None)
    assert case.measure_cell(CellKey("", "watched", "fp32"), runtimes.Built(record_input, timed=False), 0)
    assert len(seen) > 7
    assert not any(trial.equal(x) for trial in seen for (x,) in case.source.calibration())


def test_static_quantization_is_unsupported_with_fixed_inputs(tmp_path):
    case = CaseEvaluator(
        nn.Linear(16, 16), [torch.randn(4, 16)], EvaluationSettings("cpu", None, {}), tmp_path, lambda _: None
    )
    with pytest.raises(kg.Unsupported, match="give recipes or a function"):
        build_or_skip(case, "onnxruntime", "int8")
    assert build_or_skip(case, "eager", "int8").scheme.layers


def test_fallbacks_are_read_from_build(get_case, device):
    case = get_case("convolutions")
    rest = "float32" if device == "cpu" else "bfloat16"
    assert build_or_skip(case, "eager", "int8").fallbacks == [
        runtimes.Fallback(f"layer_{n} (convolution)", rest) for n in (0, 3)
    ]
    assert build_or_skip(case, "eager", "fp16").fallbacks == []
    # ONNX Runtime has no FP8 product, and integer ones only on the CPU.
    for precision, has_kernels in {"fp8": False, "int8": device == "cpu"}.items():
        built = build_or_skip(case, "onnxruntime", precision)
        assert (len(built.fallbacks), built.emulated) == ((0, False) if has_kernels else (3, True))


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_quantized_model_with_bfloat16_layers_passes_gate(get_case, precision):
    case = get_case("encoder")
    graph = case.source.graph(torch.bfloat16)
    scheme = quantize_linear_layers(graph, precision, torch.bfloat16)
    assert collect_verdicts(case, case.source.nested(graph), precision, scheme) == {"correct"}


def load_onnx_function(path):
    """Runs ModelOpt's file on ONNX's reference operators, with TensorRT's FP4 operator as its manual defines it."""
    import ml_dtypes
    import numpy
    from onnx import load
    from onnx.reference import ReferenceEvaluator, op_run

    class TRT_FP4DynamicQuantize(op_run.OpRun):
        op_domain = "trt"

        def _run(self, x, unit, **_):
            blocks = x.astype("float32").reshape(*x.shape[:-1], -1, 16)
            scales = numpy.clip(numpy.abs(blocks).max(-1) / 6 / unit, 0, 448).astype(ml_dtypes.float8_e4m3fn)
            steps = numpy.maximum(scales.astype("float32") * unit, 1e-30)[..., None]
            return numpy.clip(blocks / steps, -6, 6).astype(ml_dtypes.float4_e2m1fn).reshape(x.shape), scales

    evaluator = ReferenceEvaluator(load(path), new_ops=[TRT_FP4DynamicQuantize])
    return lambda x: torch.tensor(evaluator.run(None, {"input0": x.cpu().numpy()})[0], device=x.device)


@pytest.mark.skipif(not importlib.util.find_spec("modelopt"), reason="needs ModelOpt")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("precision", ["int8", "fp8", "nvfp4"])
def test_simulation_matches_modelopt_export(get_case, precision):
    case = get_case("encoder")
    path, scheme = tensor_rt.export_onnx(case.source, precision)
    function = load_onnx_function(path)
    found = list(gate_with_seeds(case, function, precision, scheme))
    assert len(scheme.layers) == 4
    assert all(found), "\n".join(map(repr, found))
    assert collect_verdicts(case, lambda x: function(x) * 1.3, precision, scheme) == {"wrong"}

import math

import pytest
import torch

from kernelgate._base.errors import ProblemError, UsageError


def generate_input(problem, name="x", dtype="float32", description="", entry=None, **options):
    problem.definition["inputs"] = {name: {"shape": ["cols", "cols"], "dtype": dtype, "description": description}}
    problem.workload["inputs"] = {name: {"type": "random"} | (entry or {})}
    return problem.make_trial(**options)[name]


def has_moments(x, mean, deviation):
    return abs(x.mean() - mean) < 0.1 * deviation and abs(x.std() / deviation - 1) < 0.1


@pytest.mark.parametrize(
    ("name", "description", "is_expected", "scalable"),
    [
        ("x", "", lambda x: has_moments(x, 0, 1), True),
        ("up_proj", "", lambda x: has_moments(x, 0, 1 / 8), True),
        ("layer_norm2_weight", "", lambda x: (x == 1).all(), None),
        ("norm_bias", "", lambda x: (x == 0).all(), None),
        ("m", "Causal attention mask", lambda x: torch.equal(x < -1e38, torch.ones(64, 64).triu(1) > 0), False),
        ("pad_mask", "A binary mask", lambda x: x.unique().tolist() == [0, 1], False),
        ("rope_cos", "", lambda x: x.abs().max() <= 1 and x.mean() > 0.5, False),
        ("running_var", "", lambda x: x.min() >= 0.1, False),
        ("A_log", "", lambda x: -5 <= x.min() < x.max() <= -1, False),
        ("A_cumsum", "", lambda x: (x.diff() <= 0).all(), False),
        ("routing_weights", "", lambda x: torch.allclose(x.sum(-1), torch.ones(64)), None),
    ],
)
def test_sol_execbench_selects_generator_by_input_name(problem, name, description, is_expected, scalable):
    argument = generate_input(problem, name, description=description)
    assert is_expected(argument.value)
    assert argument.scalable == scalable


def test_flashinfer_bench_ignores_input_names_except_probs(problem):
    assert has_moments(generate_input(problem, "norm_weight", dialect="flashinfer-bench").value, 0, 1)
    problem.definition["op_type"] = "sampling"
    assert torch.allclose(generate_input(problem, "probs", dialect="flashinfer-bench").value.sum(-1), torch.ones(64))


def test_triton_eval_selects_distribution_family_by_seed(problem):
    normals = [generate_input(problem, dialect="triton-eval", seed=seed).value for seed in (200, 1, 3, 4, 7, 8, 9)]
    assert all(x.std() < 2.1 for x in normals)
    assert max(abs(x.mean()) for x in normals) > 2
    assert has_moments(generate_input(problem, dialect="triton-eval", seed=0).value, 0, 10 / math.sqrt(12))


def test_stress_resizes_workload_within_constraints(problem):
    problem.definition["constraints"] = ["rows > 1"]
    assert problem.make_trial(axes={"rows": 7, "cols": 64})["x"].value.shape == (7, 64)
    with pytest.raises(ProblemError, match="rows > 1"):
        problem.make_trial(axes={"rows": 1, "cols": 64})


@pytest.mark.parametrize(
    ("dtype", "entry", "is_expected"),
    [
        ("float16", {"distribution": "uniform", "low": 2, "high": 3}, lambda x: 2 <= x.min() < x.max() <= 3),
        ("float32", {"distribution": "uniform_signed"}, lambda x: x.abs().min() >= 0.3 and x.min() < -2),
        (
            "float32",
            {"distribution": "normal", "mu_low": 9, "mu_high": 9, "sigma_low": 2},
            lambda x: has_moments(x, 9, 2),
        ),
        ("float64", {"fill": "-inf"}, lambda x: x.isneginf().all()),
        ("int64", {"range": [3, 6]}, lambda x: x.unique().tolist() == [3, 4, 5]),
        ("int8", {}, lambda x: (x.min(), x.max()) == (-128, 127)),
        ("int32", {}, lambda x: -1024 <= x.min() < -1000 and 1000 < x.max() < 1024),
        ("bool", {}, lambda x: 0.4 < x.float().mean() < 0.6),
        ("float8_e4m3fn", {}, lambda x: x.float().abs().max() == 2),
        ("float4_e2m1fn_x2", {}, lambda x: x.shape == (64, 32) and (x.view(torch.uint8) & 7).float().mean() < 2),
    ],
)
def test_inputs_with_restricted_domain_stay_in_it_and_are_not_scalable(problem, dtype, entry, is_expected):
    argument = generate_input(problem, dtype=dtype, entry=entry)
    assert argument.value.dtype == getattr(torch, dtype)
    assert is_expected(argument.value)
    assert argument.scalable is False


def test_triton_eval_workload_defines_shapes(problem):
    problem.definition = {"inputs": {"xs": {}, "mode": {}, "bias": {}}, "reference": "def run(xs, mode, bias): ..."}
    inputs = {"xs": {"type": "tensor_list", "dtype": "half", "shapes": [[2], [3, 4]]}}
    problem.workloads = [{"inputs": inputs | {"mode": {"type": "scalar", "value": ["sum", None]}}}]
    xs, mode, bias = (argument.value for argument in problem.make_trial().values())
    assert [(x.shape, x.dtype) for x in xs] == [((2,), torch.float16), ((3, 4), torch.float16)]
    assert (mode, bias) == (["sum", None], None)


def test_safetensors_input_is_found_in_parent_directory_and_shape_checked(problem):
    stored = torch.randn(40, 64)
    pytest.importorskip("safetensors.torch").save_file({"values": stored}, problem.write_file("blob/x.safetensors", ""))
    problem.workload["inputs"]["x"] = {"type": "safetensors", "path": "blob/x.safetensors", "tensor_key": "values"}
    x = problem.make_trial(workloads=problem.write_file("deeper/w.json", problem.workloads))["x"]
    assert torch.equal(x.value, stored)
    assert (x.fixed, x.constant) == (True, False)
    problem.workload["axes"]["rows"] = 41
    with pytest.raises(UsageError, match=r"holds float32 \[40, 64\], but .* float32 \[41, 64\]"):
        problem.load_suite()


def test_input_factory_receives_axes_and_scalars_and_is_seeded(problem):
    problem.definition["custom_inputs_entrypoint"] = "make"
    problem.definition["reference"] += (
        "import random, torch\n"
        "def make(axes, device):\n"
        "    return {'x': torch.rand(axes['rows'], axes['cols']) + random.random() + axes['k']} if axes['k'] else {}\n"
    )
    problem.workload["inputs"]["x"] = {"type": "custom"}
    first, again, other = (problem.make_trial(seed=seed)["x"].value for seed in (1, 1, 2))
    assert first.min() >= 3
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    problem.workload["inputs"]["k"]["value"] = 0
    with pytest.raises(ProblemError, match="make did not return x"):
        problem.make_trial()

"""Conversion of the submodules of a model that cannot be traced as a whole."""

import copy
import pickle
import runpy
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernelgate as kg
from kernelgate.conversion.pipeline import convert_cases


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.scale = nn.Linear(8, 8), nn.Linear(8, 8), 1

    def forward(self, x):
        return (F.silu(self.gate(x)) * self.up(x)).roll(self.scale, 0)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.expert = Expert()

    def forward(self, x):
        return x + self.expert(x) if x.isfinite().all() else x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.rare = nn.GELU()

    def forward(self, x):
        if x.max() > 100:
            return self.rare(x)
        for layer in self.layers[:2]:
            assert isinstance(layer.expert, Expert) and (layer is self.layers[0] or layer is self.layers[1])
            x = layer(x)
        return self.head(x)


KERNELS = ["silu_mul", "silu_mul", "tanh"]


@pytest.fixture
def converted_model(convert, device):
    model = Model().to(device).eval()
    before = {module: dict(vars(module)) for module in model.modules()}
    fast, report = convert(model, [kg.random((4, 8))])
    assert before == {module: vars(module) for module in model.modules()}
    return model, fast, report, torch.randn(4, 8, device=device)


def test_outermost_traceable_submodules_are_converted(converted_model, launched_kernels, get_steady_state_kernels):
    model, fast, report, x = converted_model
    assert report.submodules == ["head", "layers.0.expert", "layers.1.expert"]
    assert {kernel.name: kernel.count for kernel in report.kept} == {"silu_mul": 2, "tanh": 1}
    assert "`__bool__` (test_submodules.py:" in str(report) and "head, layers.0.expert" in str(report)
    assert get_steady_state_kernels(model, fast, x) == get_steady_state_kernels(model, fast, x[:3]) == KERNELS
    assert get_steady_state_kernels(model, fast, x + 200) == []
    with torch.no_grad():
        assert fast.why_original(x) == ""
        model(x)
    assert "require gradients" in fast.why_original(x)
    torch.testing.assert_close(*[torch.autograd.grad(f(x).sum(), model.head[0].weight) for f in (fast, model)])
    assert launched_kernels == []


def test_submodule_conversion_supports_changes_hooks_and_copies(converted_model, get_steady_state_kernels):
    model, fast, _, x = converted_model
    model.layers[0].expert.scale = 2
    assert get_steady_state_kernels(model, fast, x) == KERNELS
    for model_copy in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        nn.init.zeros_(model_copy.layers[0].expert.up.weight)
        assert get_steady_state_kernels(model_copy.original, model_copy, x) == KERNELS
    factors = {model.layers[1]: -1}
    model.layers[1].register_forward_hook(lambda module, args, output: output * factors[module])
    model.head = nn.Sigmoid()
    assert get_steady_state_kernels(model, fast, x) == KERNELS[:2]


def test_model_side_effects_occur_once_per_call(convert, device, get_steady_state_kernels):
    class CountingLayer(Layer):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = self.expert(x)
            return self.last

    model = CountingLayer().to(device)
    model.calls = 0
    fast, report = convert(model, [kg.random((4, 8))])
    assert report.submodules == ["expert"] and model.calls == 0 and not hasattr(model, "last")
    assert get_steady_state_kernels(model, fast, torch.randn(4, 8, device=device)) == ["silu_mul"]
    assert model.calls == 6


def test_differentiated_submodule_is_not_converted(convert, device):
    class GradientLayer(Layer):
        def forward(self, x):
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                return torch.autograd.grad(self.expert(x).sum(), x)[0]

    _, report = convert(GradientLayer().to(device), [kg.random((4, 8))])
    assert not report and "gradients" in report.reason


def test_opaque_argument_is_not_modified(convert, device):
    class CachingLayer(Layer):
        def forward(self, x, cache):
            cache.keys.append(x)
            return self.expert(x)

    cache = types.SimpleNamespace(keys=[])
    _, report = convert(CachingLayer().to(device), [kg.random((4, 8)), cache])
    assert not report and "SimpleNamespace" in report.reason and cache.keys == []


def test_only_cases_that_call_converted_submodules_are_gated(convert, device):
    x = torch.randn(4, 8, device=device)
    cases = {"finite": [x], "not finite": [x / 0], "short": [x[:2]]}
    _, report = convert_cases(Layer().to(device), cases, {}, False, {"device": device})
    assert report and [outcome.inputs for outcome in report.whole] == ["finite", "short"], report


def test_generated_module_shares_code_between_identical_submodules(converted_model, tmp_path):
    model, _, report, x = converted_model
    assert report.source.count("def forward_part") == 2 and "import kernelgate" not in report.source
    assert report.source.index("def silu_mul_kernel") < report.source.index("class ")
    (tmp_path / "generated.py").write_text(report.source)
    generated = runpy.run_path(str(tmp_path / "generated.py"))
    other_model = Model().to(x.device).eval()
    with torch.no_grad():
        torch.testing.assert_close(generated["forward"](other_model, x), other_model(x))
        torch.testing.assert_close(generated["with_kernels"](model)(x + 200), model(x + 200))
    assert generated["triton_silu_mul"].plans and generated["triton_tanh"].plans

"""Conversion of whole models: tracing, untraceable models, and fallback to the original."""

import collections
import copy
import dataclasses
import functools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernelgate as kg
from kernelgate._torch_support.compat import expose_jit_script
from kernelgate.conversion import expressions, launchers, report

ignore_torchscript_deprecation = pytest.mark.filterwarnings("ignore:`torch.jit.script.* is deprecated")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.dropout = nn.Linear(8, 8), nn.Linear(8, 8), nn.Dropout(0.5)
        self.down.weight = self.up.weight
        self.register_buffer("shift", torch.randn(8))
        self.settings = {"scale": 2.0}

    def forward(self, x, gain=1.0):
        hidden = self.dropout(F.gelu(self.up(x))).view(x.shape[0], 2, 4) / self.settings["scale"]
        return self.down(hidden.flatten(1)) * gain + self.shift


@pytest.fixture
def converted_block(convert, device):
    model = Block().to(device).eval()
    fast, result = convert(model, [kg.random((4, 8))])
    assert [kernel.name for kernel in result.kept] == ["gelu", "mul_add"], result
    return model, fast, torch.randn(4, 8, device=device)


def test_convert_preserves_model_inputs_and_rng_state(convert, device):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(8), nn.Tanh()).to(device)
    x = torch.randn(6, 8, device=device, requires_grad=True)
    before = copy.deepcopy([model.state_dict(), x.detach(), torch.get_rng_state()])
    _, result = convert(model, [x])
    assert len(result.kept) == 2, result
    torch.testing.assert_close([model.state_dict(), x, torch.get_rng_state()], before, rtol=0, atol=0)
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())


def test_converted_module_detects_model_changes(converted_block, launched_kernels, get_steady_state_kernels):
    model, fast, x = converted_block
    with torch.no_grad():
        model.up.weight.mul_(3)
        launched_kernels.clear()
        torch.testing.assert_close(fast(x), model(x))
    assert launched_kernels == ["gelu", "mul_add"]
    for change in (
        lambda: model.load_state_dict(Block().to(x.device).state_dict(), assign=True),
        lambda: model.settings.update(scale=5.0),
        lambda: setattr(model, "shift", torch.ones_like(model.shift)),
        lambda: setattr(model, "down", nn.Linear(8, 8).to(x.device)),
    ):
        change()
        assert get_steady_state_kernels(model, fast, x) == ["gelu", "mul_add"]
    model.half()
    assert get_steady_state_kernels(model, fast, x.half()) == []
    model.float().down.register_forward_hook(lambda module, args, output: -output)
    assert get_steady_state_kernels(model, fast, x) == [] and "hooks" in fast.requires_grad_(False).why_original(x)


def test_retracing_is_throttled_while_model_keeps_changing(converted_block, get_steady_state_kernels):
    model, fast, x = converted_block
    with torch.no_grad():
        for step in range(20):
            model.settings["scale"] = step + 1.0
            torch.testing.assert_close(fast(x), model(x))
        assert "before every call" in fast.why_original(x)
    assert any(get_steady_state_kernels(model, fast, x) for _ in range(30))


def test_training_mode_reenables_dropout(converted_block):
    model, fast, x = converted_block
    fast.train()
    with torch.no_grad():
        for seed in range(3):
            results = [(torch.manual_seed(seed), function(x))[1] for function in (fast, model)]
            torch.testing.assert_close(*results)
        assert not torch.allclose(results[0], model.eval()(x))


def test_kernels_are_used_for_new_shapes_but_not_new_scalars(converted_block, get_steady_state_kernels):
    model, fast, x = converted_block
    for other in (x[:1], x.repeat(9, 1), x.T.contiguous().T):
        with torch.inference_mode():
            assert get_steady_state_kernels(model, fast, other) == ["gelu", "mul_add"]
    assert get_steady_state_kernels(model, fast, x=x, gain=1.0) == ["gelu", "mul_add"]
    assert get_steady_state_kernels(model, fast, x, 3.0) == ["gelu"]
    assert get_steady_state_kernels(model, fast, x[:0]) == []
    with pytest.raises(RuntimeError, match="cannot be multiplied"), torch.no_grad():
        fast(x[:, :3])


def test_ungated_branch_falls_back_to_original(convert, device, get_steady_state_kernels):
    def branch_on_size(x):
        return x.relu() if len(x) < 5 else x.relu().sin()

    fast, _ = convert(branch_on_size, [kg.random(3)])
    assert get_steady_state_kernels(branch_on_size, fast, torch.randn(4, device=device)) == ["relu"]
    assert get_steady_state_kernels(branch_on_size, fast, torch.randn(5, device=device)) == []


@ignore_torchscript_deprecation  # The first use of forward-mode autodiff scripts torch's own decompositions.
def test_gradients_autocast_and_transforms_fall_back_to_original(converted_block, device, launched_kernels):
    model, fast, x = converted_block
    launched_kernels.clear()
    assert "weights require gradients" in fast.why_original(x)
    gradients = [torch.autograd.grad(function(x).sum(), model.up.weight) for function in (fast, model)]
    torch.testing.assert_close(*gradients)
    model.requires_grad_(False)
    assert fast.why_original(x) == "" and fast(x.clone().requires_grad_()).requires_grad
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(fast(x), model(x))
        torch.testing.assert_close(torch.vmap(fast)(x[None]), model(x)[None])
        with torch.autograd.forward_ad.dual_level():
            dual = fast(torch.autograd.forward_ad.make_dual(x, x))
            assert torch.autograd.forward_ad.unpack_dual(dual).tangent is not None
    assert launched_kernels == []


def test_in_place_kernel_increments_tensor_version(convert, device):
    fast, _ = convert(lambda x: x.relu_(), [kg.random(4)])
    x = torch.randn(4, device=device)
    product = x * torch.ones_like(x, requires_grad=True)
    assert fast.why_original(x) == "" and fast(x) is x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_results_match_when_input_aliasing_differs_from_trace(convert, device, get_steady_state_kernels):
    def update_and_add(x, y):
        return x.mul_(2) + y

    fast, _ = convert(update_and_add, [kg.random((4, 4))] * 2)
    for make_alias in (lambda x: x, lambda x: x.view(4, 4)) * 3:
        converted_inputs, eager_inputs = torch.ones(2, 4, 4, device=device)
        torch.testing.assert_close(
            fast(converted_inputs, make_alias(converted_inputs)), update_and_add(eager_inputs, make_alias(eager_inputs))
        )
    x, y = torch.randn(2, 4, device=device)
    fast, _ = convert(torch.mul, [x, x])
    get_steady_state_kernels(torch.mul, fast, x, y)


def test_copied_module_uses_its_own_weights(converted_block, get_steady_state_kernels):
    _, fast, x = converted_block
    for model_copy in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        nn.init.zeros_(model_copy.original.up.weight)
        assert get_steady_state_kernels(model_copy.original, model_copy, x) == ["gelu", "mul_add"]


def test_state_dict_and_attributes_are_forwarded_to_original(converted_block):
    model, fast, x = converted_block
    assert list(fast.state_dict()) == list(model.state_dict()) and fast.settings is model.settings
    for converted_module, other_module in [(fast, Block()), (nn.Sequential(fast), nn.Sequential(Block()))]:
        converted_module.load_state_dict(other_module.to(x.device).state_dict())
        torch.testing.assert_close(converted_module.state_dict(), other_module.state_dict())
    fast.settings = {"scale": 7.0}
    assert model.settings == {"scale": 7.0} and not hasattr(fast, "setting")
    with pytest.raises(AttributeError, match="read-only"):
        fast.original = Block()


def test_model_containing_converted_module_is_traced(converted_block, convert, get_steady_state_kernels):
    model, inner, x = converted_block
    fast, result = convert(nn.Sequential(inner, nn.Tanh()), [kg.random((4, 8))])
    assert not result.untraced
    assert get_steady_state_kernels(nn.Sequential(model, nn.Tanh()), fast, x) == ["gelu", "mul_add_tanh"]


def test_converted_module_is_thread_safe(convert, device):
    fast, _ = convert(torch.tanh, [kg.random(8)])
    inputs = [torch.randn(65536 * programs, device=device) for programs in (3, 4, 5)] * 6
    with ThreadPoolExecutor(3) as pool:
        torch.testing.assert_close(list(pool.map(fast, inputs)), [x.tanh() for x in inputs])
    assert fast.why_original(inputs[0]) == ""


Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    label: str


def test_trace_supports_nested_values_and_captured_tensors(convert, device, get_steady_state_kernels):
    bias = torch.randn(6, device=device)

    def compute_nested(batch, parts, weight, *, mask, flip=False):
        hidden = (batch.values * parts["gate"][0] + bias) @ weight
        hidden[0, ..., 1:3] = 0
        return {"pair": Pair(hidden.masked_fill(mask, 1.0).relu(), hidden.max(-1)), "rest": [None, 3, flip]}

    model = functools.partial(compute_nested, weight=torch.randn(6, 6, device=device))
    x, mask = torch.randn(3, 6, device=device), torch.rand(3, 6, device=device) > 0.5
    args, kwargs = [Batch(x, "a"), {"gate": (x.cos(),)}], {"mask": mask, "flip": True}
    fast, result = convert(model, args, kwargs=kwargs)
    assert fast.why_original(*args, **kwargs) == "", result
    assert type(fast(*args, **kwargs)["pair"]) is Pair and fast(*args, **kwargs)["pair"].high.indices.shape == (3,)
    bias = bias + 1
    assert get_steady_state_kernels(model, fast, *args, **kwargs) == ["mul_add", "masked_fill_relu"]


def test_transformer_layer_and_residual_block_use_kernels(convert, device, get_steady_state_kernels):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.MaxPool2d(1))

        def forward(self, x):
            out = self.body(x)
            out += x
            return F.relu(out, inplace=True)

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    for model, shape, kernels in [
        (layer, (2, 5, 16), ["add", "relu", "add"]),
        (Residual(), (2, 3, 6, 6), ["add_relu"]),
    ]:
        fast, _ = convert(model.to(device).eval(), [kg.random(shape)])
        assert get_steady_state_kernels(model, fast, torch.randn(shape, device=device)) == kernels


class CallCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(len(x))
        return x.relu() * self.calls


def multiply_with_autocast(x):
    with torch.autocast(x.device.type):
        return (x @ x).relu()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x.relu() if x.sum() > 0 else x.tanh(), "through `__bool__` (test_models.py:"),
        (lambda x: x.relu() * x.max().item(), "through `item`"),
        (lambda x: x.relu() * x.tolist()[0][0], "through `tolist`"),
        (lambda x: x.relu() * float(x.cpu().numpy().sum()), "through `numpy`"),
        (lambda x: x.relu()[x > 0], "through `__getitem__`"),
        (lambda x: x.relu()[: x.argmax()], "through `__getitem__`"),
        (lambda x: x.relu() * (x.data_ptr() > 0), "through `data_ptr`"),
        (lambda x: x.relu() * (1 + (random.random() > 2)), "random numbers"),
        (multiply_with_autocast, "autocast"),
        (CallCounter(), "changes Python state as it runs: `calls`"),
    ],
)
def test_untraceable_model_is_reported_and_not_converted(convert, device, model, reason):
    fast, result = convert(model, [kg.random((4, 4))])
    assert not result and reason in result.reason and reason in str(result) and not result.kernels
    model_copy = copy.deepcopy(model)
    if isinstance(model, CallCounter):
        assert (model.calls, model.seen) == (0, [])
    for x in torch.randn(4, 4, 4, device=device):
        torch.testing.assert_close(fast(x), model_copy(x))


@ignore_torchscript_deprecation
def test_torchscript_submodule_is_not_converted(convert):
    with expose_jit_script():
        scripted = torch.jit.script(nn.Linear(4, 4))
    _, result = convert(nn.Sequential(nn.Tanh(), scripted), [kg.random((4, 4))])
    assert "TorchScript" in result.untraced[""] and result.submodules == ["0"]


def test_trace_supports_lazy_cache_and_shape_dependent_branch(convert, device, get_steady_state_kernels):
    class Cached(nn.Module):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = torch.linspace(0, 1, 4, device=x.device)
            return x * self.table if torch.arange(len(x)).sum() > 1 else x

    model = Cached()
    fast, _ = convert(model, [kg.random((4, 4))])
    assert get_steady_state_kernels(model, fast, torch.randn(4, 4, device=device)) == ["mul"]


@pytest.mark.parametrize(
    ("broken_expression", "verdicts"),
    [
        ("gelu_tanh({0})", {"cpu": "wrong", "cuda": "wrong"}),
        # The interpreter compiles nothing, so it finds the unknown function only while the kernel runs.
        ("tl.nothing({0})", {"cpu": "crashed", "cuda": "compile_error"}),
    ],
)
def test_incorrect_kernel_is_rejected(
    convert, device, monkeypatch, get_steady_state_kernels, broken_expression, verdicts
):
    monkeypatch.setitem(expressions.EXPRESSIONS, "gelu", broken_expression)
    model = Block().to(device).eval()
    fast, result = convert(model, [kg.random((4, 8))])
    assert [(kernel.name, kernel.status) for kernel in result.kernels] == [("gelu", "rejected"), ("mul_add", "kept")]
    assert result.kernels[0].row.verdict == verdicts[device]
    assert "gelu_kernel" not in result.source and "gelu (test_models.py:" in str(result)
    for rows in (4, 5):
        assert get_steady_state_kernels(model, fast, torch.randn(rows, 8, device=device)) == ["mul_add"]


def test_rejected_whole_model_keeps_no_kernel(convert, device, get_steady_state_kernels):
    def roll_while_tracing(x):
        # The trace records the shift as a constant, so only the gate on the whole model detects the error.
        return x.relu().roll(torch._C._len_torch_dispatch_stack(), 0)

    fast, result = convert(roll_while_tracing, [kg.random((4, 4))])
    assert result.kernels[0].row and result.whole[0].row.verdict == "wrong"
    assert not result and not result.kept and not result.source and "whole model was rejected" in result.reason
    assert get_steady_state_kernels(roll_while_tracing, fast, torch.randn(4, 4, device=device)) == []


@pytest.mark.parametrize(("high", "slower"), [(1.5, False), (0.99, False), (0.981, False), (0.98, True), (0.5, True)])
def test_kernel_is_slower_only_beyond_two_percent(high, slower):
    assert report.is_slower(high) == slower
    row = kg.Row({"verdict": "correct", "speedup": {"value": 0.4, "low": 0.3, "high": high}}, {})
    assert report.GateResult.from_row("relu", "", row).status == ("slower" if slower else "kept")


def test_slower_kernel_is_not_used(convert, device, monkeypatch, get_steady_state_kernels):
    # Uses the real timer on kernels that are slow: interpreted on the CPU, or with 8 elements per program on a GPU.
    monkeypatch.setattr("kernelgate.conversion.pipeline.is_interpreter_active", lambda device: False)
    monkeypatch.setattr(launchers, "WARP_COUNT", 1)
    monkeypatch.setattr(launchers, "BYTES_PER_THREAD", 1)
    x = kg.random((64, 64) if device == "cpu" else (2048, 2051))
    fast, result = convert(torch.abs, [x], timed=True, repeats=8)
    assert result.kernels[0].status == "slower" and result.kernels[0].row.speedup.high < 0.98 and not result
    assert get_steady_state_kernels(torch.abs, fast, x.draw(device)) == []


def test_invalid_arguments_raise_usage_error(convert, device):
    x = kg.random(4)
    for model, inputs, options, message in [
        (nn.ReLU, [x], {}, "a module or a function"),
        (torch.relu, {"x": x}, {}, "list of positional arguments"),
        (torch.relu, [x], {"stres": True}, "stress"),
        (nn.Linear(3, 3), [x], {}, "fails on its inputs"),
    ]:
        with pytest.raises(kg.UsageError, match=message):
            convert(model, inputs, **options)


@pytest.mark.gpu
@pytest.mark.alone
def test_timed_conversion_is_faster_and_supports_graph_capture():
    def compute_swiglu(x, y):
        return F.silu(x) * y

    inputs = [kg.random((4096, 4096), torch.bfloat16)] * 2
    fast, result = kg.convert(compute_swiglu, inputs, device="cuda")
    assert result and all(outcome.row.speedup.low > 1 for outcome in (*result.kernels, *result.whole)), result
    x, y = (recipe.draw("cuda") for recipe in inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = fast(x, y)
    x.neg_()
    graph.replay()
    torch.testing.assert_close(captured, compute_swiglu(x, y))
    torch.testing.assert_close(fast(x.cpu(), y.cpu()), compute_swiglu(x.cpu(), y.cpu()))

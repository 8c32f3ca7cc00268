"""The state of the calling process is preserved, and a kernel that modifies it is wrong."""

import copy
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import kernelgate as kg

X = kg.random((40, 64))
SCALE = 2.0
calls = 0


def compute_reference(x):
    return F.relu(x) * SCALE


class Passive(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class PassiveDispatch(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def get_global_state():
    return (
        (F.relu, torch.softmax, torch.Tensor.sum, torch.cuda.synchronize, SCALE),
        (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack(), torch.empty(0).device),
        (torch.get_default_dtype(), torch.is_grad_enabled(), torch.backends.cuda.matmul.allow_tf32),
    )


@pytest.mark.parametrize(
    ("patch", "expected_detail"),
    [
        (lambda: setattr(F, "relu", torch.abs), "torch.nn.functional.relu"),
        (lambda: delattr(torch, "softmax"), "torch.softmax"),
        (lambda: setattr(torch.Tensor, "sum", lambda self: self), "torch.Tensor.sum"),
        (lambda: setattr(torch.cuda, "synchronize", lambda: None), "torch.cuda.synchronize"),
        (lambda: globals().update(SCALE=0.0), "SCALE"),
        (lambda: Passive().__enter__(), "Passive"),
        (lambda: PassiveDispatch().__enter__(), "PassiveDispatch"),
        (lambda: torch.set_default_device("meta"), "default device"),
        (lambda: torch.set_default_dtype(torch.float64), "dtype"),
    ],
)
def test_monkey_patch_is_wrong_and_reverted_before_next_kernel(patch, expected_detail):
    def apply_patch(x):
        out = x.clamp(min=0) * 2
        patch()
        return out

    before = get_global_state()
    patching_row, plain_row = kg.compare(
        compute_reference, {"apply_patch": apply_patch, "plain": lambda x: x + x.abs()}, [X], repeats=2
    )
    assert get_global_state() == before
    assert (patching_row.verdict, plain_row.verdict) == ("wrong", "correct")
    assert expected_detail in patching_row.detail


def test_patching_reference_module_is_wrong():
    layer = torch.nn.Tanh()

    def apply_patch(x):
        layer.forward = torch.zeros_like
        return x.tanh()

    assert "Tanh.forward" in kg.check(layer, apply_patch, [X]).detail
    assert "forward" not in vars(layer)


def test_kernel_can_modify_globals_that_reference_does_not_read():
    def count_calls(x):
        global calls
        calls += 1
        return compute_reference(x)

    kg.assert_correct(compute_reference, count_calls, [X])


def test_rng_state_and_torch_flags_are_preserved(device, request):
    def get_rng_states():
        return [torch.get_rng_state().tolist(), device == "cuda" and torch.cuda.get_rng_state().tolist()]

    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    with torch.no_grad():
        before = get_global_state(), get_rng_states()
        passes = ["forward", "backward"]
        report = kg.compare(
            compute_reference, compute_reference, lambda: [torch.randn(40, 64, device=device)], passes=passes, repeats=2
        )
        assert (get_global_state(), get_rng_states()) == before
    assert report, report


@pytest.mark.parametrize("passes", ["forward", "full"])
def test_module_state_and_gradients_are_preserved(device, passes):
    model = torch.nn.Sequential(torch.nn.Linear(64, 48, bias=False), torch.nn.BatchNorm1d(48))
    model[0].weight.grad = gradient = torch.ones(48, 64)
    before = copy.deepcopy(model.state_dict())
    kg.assert_correct(model, model, [X], device=device, passes=passes)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    assert model[0].weight.grad is gradient and gradient.eq(1).all() and model[1].weight.grad is None


def test_check_runs_under_inference_mode():
    with torch.inference_mode():
        kg.assert_correct(compute_reference, compute_reference, [torch.randn(40, 64)])


def test_inference_mode_module_keeps_requires_grad():
    with torch.inference_mode():
        model = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.BatchNorm1d(48)).eval()
    kg.assert_correct(model, model, [X])
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_module_with_sparse_and_expanded_buffers_passes():
    model = torch.nn.ReLU()
    model.register_buffer("sparse", torch.eye(8).to_sparse())
    model.register_buffer("repeated", torch.full((1,), torch.nan).expand(4))
    kg.assert_correct(model, torch.relu, [X])


def test_lazy_module_raises_usage_error_and_is_unmodified():
    model = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.LazyLinear(8))
    with pytest.raises(kg.UsageError, match="call it once"):
        kg.check(model, model, [X])
    assert model[0].weight.requires_grad


@pytest.mark.parametrize("change", [lambda weight: weight.half(), lambda weight: weight[:1]])
def test_shared_weight_dtype_and_shape_are_restored(change):
    layer = torch.nn.Linear(64, 48)
    before = layer.weight.detach().clone()

    def replace_weight_data(x):
        result = layer(x)
        layer.weight.data = change(layer.weight.data)
        return result

    assert "the reference's weights" in kg.check(layer, replace_weight_data, [X]).detail
    torch.testing.assert_close(layer.weight.data, before, atol=0, rtol=0)


def test_importing_the_package_does_not_import_torch(run_program):
    run_program(sys.executable, "-c", "import sys, kernelgate; assert 'torch' not in sys.modules", exit=0)


@pytest.mark.parametrize("passes", ["forward", "full"])
@pytest.mark.parametrize("kind", ["lstm", "scripted"])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_lstm_and_scripted_modules_run_in_float64(device, kind, passes):
    module = (torch.nn.LSTM(64, 32) if kind == "lstm" else torch.nn.BatchNorm1d(64)).to(device)
    reference = module if kind == "lstm" else torch.jit._script.script(copy.deepcopy(module))
    row = kg.assert_correct(reference, copy.deepcopy(module), [X], device=device, passes=passes)
    assert not any("float64" in note for note in row.notes), row.notes
    assert {parameter.dtype for parameter in reference.parameters()} == {torch.float32}


def test_importing_dynamo_inside_kernel_is_not_reported_as_patch(run_program):
    script = """
import torch, kernelgate as kg

def compile_on_first_call(x):
    import torch._inductor.compile_fx, triton.language
    return torch.compile(torch.sin, backend="aot_eager")(x)

kg.assert_correct(torch.sin, compile_on_first_call, [kg.random((40, 64))], device="cpu")
"""
    run_program(sys.executable, "-c", script, exit=0)


def test_overwriting_shared_weights_is_wrong_and_reverted(device):
    layer = torch.nn.Linear(64, 64, device=device)
    scale = torch.rand(64, device=device)
    before = [layer.weight.detach().clone(), scale.clone()]

    def compute_reference(x):
        return layer(x) * scale

    def make_overwriting_kernel(tensor):
        def overwrite_tensor(x):
            output = compute_reference(x)
            tensor.detach().zero_()
            return output

        return overwrite_tensor

    kernels = {
        "parameter": make_overwriting_kernel(layer.weight),
        "tensor": make_overwriting_kernel(scale),
        "read_only": lambda x: compute_reference(x),
    }
    rows = kg.compare(compute_reference, kernels, [kg.random((40, 64))], repeats=2).rows
    assert [row.verdict for row in rows] == ["wrong", "wrong", "correct"]
    assert "the reference's weights" in rows[0].detail
    assert layer.weight.equal(before[0])
    assert scale.equal(before[1])


def test_weights_reinitialized_by_inputs_function_do_not_fail_kernel():
    layer = torch.nn.Linear(64, 64)

    def make_inputs():
        layer.reset_parameters()
        return [torch.randn(40, 64)]

    assert kg.check(layer, lambda x: x @ layer.weight.T + layer.bias, make_inputs)

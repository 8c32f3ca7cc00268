"""passes=: gradients of inputs and parameters."""

import copy

import pytest
import torch
import torch.nn.functional as F

import kernelgate as kg

X = kg.random((40, 64))
PASSES = ["forward", "backward", "full"]


def apply_affine(x, weight):
    return x.tanh() * weight


def make_fused_kernel(weight_gradient_scale=1.0, in_place=False):
    class Affine(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x.tanh(), weight)
            return x.tanh() * weight

        @staticmethod
        def backward(context, gradient):
            y, weight = context.saved_tensors
            weight_gradient = (gradient * y).sum(0) * weight_gradient_scale
            return (gradient if in_place else gradient.clone()).mul_(weight * (1 - y * y)), weight_gradient

    return Affine.apply


def test_each_pass_is_gated_and_timed_separately(device):
    kernels = {"right": make_fused_kernel(in_place=True), "biased": make_fused_kernel(1.01)}
    options = {"passes": PASSES, "device": device, "repeats": 4, "clobbers": {"right": "grad_output"}}
    report = kg.compare(apply_affine, kernels, [X, kg.random(64)], **options)
    assert [(row.op, row.axes["pass"], row.kernel, row.verdict, row.speedup is not None) for row in report] == [
        ("apply_affine", "forward", "right", "correct", True),
        ("apply_affine", "forward", "biased", "correct", True),
        ("apply_affine", "backward", "right", "correct", True),
        ("apply_affine", "backward", "biased", "wrong", False),
        ("apply_affine", "full", "right", "correct", True),
        ("apply_affine", "full", "biased", "wrong", False),
    ], report
    assert report.rows[3].failure.tensor == report.rows[5].failure.tensor == "gradient of weight"


def test_check_returns_first_failing_pass():
    row = kg.check(apply_affine, make_fused_kernel(1.01), [X, kg.random(64)], passes=PASSES)
    assert (row.verdict, row.axes["pass"]) == ("wrong", "backward")


@pytest.mark.parametrize(
    "inputs",
    [[X, kg.random(64, requires_grad=False)], [torch.randn(40, 64, requires_grad=True), torch.randn(64)]],
    ids=["recipes", "tensors"],
)
def test_input_without_requires_grad_is_excluded_from_backward(inputs):
    kg.assert_correct(apply_affine, lambda x, weight: apply_affine(x, weight.detach()), inputs, passes="backward")
    assert not kg.check(apply_affine, lambda x, weight: apply_affine(x.detach(), weight), inputs, passes="backward")


def test_kernel_without_gradient_is_wrong_and_suggests_autograd_function():
    row = kg.check(torch.tanh, lambda x: x.detach().tanh(), [X], passes="backward")
    assert row.verdict == "wrong" and "autograd.Function" in row.detail


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("as_module", [True, False])
def test_parameter_gradients_are_gated(device, dtype, as_module):
    layer = torch.nn.Linear(64, 48).to(device, dtype)
    kernels = {
        "copy": copy.deepcopy(layer),
        "shares": lambda x: F.linear(x, layer.weight, layer.bias),
        "detaches_bias": lambda x: F.linear(x, layer.weight, layer.bias.detach()),
    }
    reference = layer if as_module else lambda x: layer(x)
    report = kg.compare(reference, kernels, [kg.random((40, 64), dtype)], passes="backward", device=device, repeats=2)
    assert [row.verdict for row in report] == ["correct", "correct", "wrong"], report
    assert report.rows[2].failure.tensor == "gradient of bias"
    assert not any("float64" in note for row in report for note in row.notes), report


def test_integer_inputs_and_outputs_have_no_gradient():
    def compute_loss(logits, labels):
        return F.cross_entropy(logits, labels, reduction="none"), logits.argmax(1)

    def compute_loss_manually(logits, labels):
        return logits.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0], logits.argmax(1)

    kg.assert_correct(
        compute_loss, compute_loss_manually, [X, kg.random(40, torch.int64, range=(0, 64))], passes=PASSES
    )


def test_backward_raises_usage_error_for_nondifferentiable_op_or_mismatched_parameters():
    with pytest.raises(kg.UsageError, match="no backward pass"):
        kg.check(torch.argmax, torch.argmax, [X], passes="backward")
    with pytest.raises(kg.UsageError, match="cannot match the parameters"):
        kg.check(torch.nn.Linear(64, 8), torch.nn.Linear(64, 8, bias=False), [X], passes="backward")

"""The gate changes parameters and buffers, and a kernel must follow unless it may have packed them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernelgate as kg

INPUTS = [kg.random((32, 64))]


class PackedLinear(nn.Linear):
    """Transposes the weight of `source` once."""

    def __init__(self, source):
        super().__init__(source.in_features, source.out_features, device=source.weight.device)
        self.load_state_dict(source.state_dict())
        self.packed_weight = self.weight.detach().t().contiguous()
        self.train(source.training)

    def forward(self, x):
        return x @ self.packed_weight + self.bias


@pytest.mark.parametrize("is_training", [True, False])
def test_kernel_that_holds_no_weight_fails(device, is_training):
    norm = nn.RMSNorm(64, 1e-6, device=device).train(is_training)
    row = kg.check(norm, lambda x: F.rms_norm(x, (64,), eps=1e-6), INPUTS, device=device)
    assert (row.detail.startswith("with new values in weight"), row.failure.hint) == (True, "")
    assert kg.check(norm, lambda x: F.rms_norm(x, (64,), norm.weight, 1e-6), INPUTS, device=device)


def test_copies_under_other_names_follow(device):
    class AffineNorm(nn.Module):
        def __init__(self, transform_gamma):
            super().__init__()
            self.gamma, self.beta = nn.Parameter(torch.ones(64)), nn.Parameter(torch.zeros(64))
            self.transform_gamma = transform_gamma

        def forward(self, x):
            return F.layer_norm(x, (64,)) * self.transform_gamma(self.gamma) + self.beta

    assert kg.check(nn.LayerNorm(64), AffineNorm(torch.clone), INPUTS, device=device)
    for fault in (torch.abs, lambda gamma: gamma.flip(0), torch.square):
        assert kg.check(nn.LayerNorm(64), AffineNorm(fault), INPUTS, device=device).verdict == "wrong"


def test_packed_weight_needs_eval_mode_or_declaration(device):
    linear = nn.Linear(64, 48, device=device)
    row = kg.check(linear, PackedLinear(linear), INPUTS, device=device)
    assert "an in-place update of weight" in row.detail
    assert "frozen_weights" in row.failure.hint
    assert kg.check(linear, PackedLinear(linear), INPUTS, device=device, assumes="frozen_weights")
    assert kg.check(linear.eval(), PackedLinear(linear), INPUTS, device=device)


def test_packed_initial_weights_pass_with_note(device):
    norm = nn.LayerNorm(64, device=device).eval()
    packed = torch.stack([norm.weight, norm.bias]).detach()
    row = kg.check(norm, lambda x: F.layer_norm(x, (64,), *packed), INPUTS, device=device)
    assert row.verdict == "correct"
    assert row.notes[0].startswith("not covered: other values of weight, bias")


@pytest.mark.parametrize("is_training", [True, False])
def test_bias_below_bound_must_be_applied(device, is_training):
    linear = nn.Linear(8192, 64, device=device, dtype=torch.bfloat16).train(is_training)
    linear.bias.data /= 8
    inputs = [kg.random((32, 8192), torch.bfloat16)]
    assert "bias" in kg.check(linear, lambda x: F.linear(x, linear.weight), inputs, device=device).detail


def test_modules_are_left_as_they_were(device):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.LayerNorm(64)).to(device).eval()
    state = copy.deepcopy(model.state_dict())
    pending_loss = model(torch.randn(4, 64, device=device, requires_grad=True)).square().sum()
    assert kg.check(model, copy.deepcopy(model), INPUTS, device=device)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    pending_loss.backward()


def test_inference_tensors_are_varied(device):
    with torch.inference_mode():
        norm = nn.LayerNorm(64, device=device).requires_grad_(False)
    assert kg.check(norm, lambda x: F.layer_norm(x, (64,), norm.weight), INPUTS, device=device).verdict == "wrong"

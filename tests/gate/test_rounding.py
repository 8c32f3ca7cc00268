"""Systematic errors within the bound, correct results outside it, and declared precisions."""

import pytest
import torch
import torch.nn.functional as F

import kernelgate as kg

f16, bf16 = torch.float16, torch.bfloat16


def truncate_to(dtype, x):
    dropped_bits = 16 if dtype == bf16 else 13
    return (x.view(torch.int32) & -(1 << dropped_bits)).view(torch.float32).to(dtype)


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_truncation_is_bias_and_rounded_constant_is_not(device, dtype):
    inputs = [kg.random((64, 256), dtype)]
    row = kg.check(F.silu, lambda x: truncate_to(dtype, F.silu(x.float())), inputs, device=device)
    assert row.failure.kind == "bias"
    for constant in (0.26, 0.51, 1.03, 1.13):
        rounded = torch.tensor(constant, dtype=dtype).item()
        assert kg.check(lambda x, c=constant: x * c, lambda x, c=rounded: x * c, inputs, device=device)


def test_mean_over_n_minus_1_is_bias(device):
    def normalize_rows(x, count):
        return x * (x.square().sum(-1, keepdim=True) / count + 1e-6).rsqrt()

    inputs = [kg.random((4, 50000))]
    row = kg.check(lambda x: normalize_rows(x, 50000), lambda x: normalize_rows(x, 49999), inputs, device=device)
    assert row.failure.kind == "bias"


def test_reference_that_branches_on_dtype_does_not_widen_bound(device):
    def apply_gelu(x):
        return F.gelu(x, approximate="tanh" if x.dtype == torch.float64 else "none")

    inputs = [kg.random((64, 128))]
    assert kg.check(apply_gelu, lambda x: F.gelu(x, approximate="tanh"), inputs, device=device).verdict == "wrong"
    assert kg.check(apply_gelu, lambda x: x * torch.special.ndtr(x), inputs, device=device)


def test_float64_run_keeps_tensor_literals(device):
    def scale_columns(x):
        return x * torch.tensor([0.3, 7.0], dtype=torch.float32, device=x.device) + x.new_tensor(2.0, dtype=torch.float)

    row = kg.check(scale_columns, lambda x: scale_columns(x) * 1.001, [kg.random((40, 2))], device=device)
    assert row.failure.worst[0].truth == pytest.approx(row.failure.worst[0].reference)
    assert (row.verdict, row.notes) == ("wrong", [])


def test_tails_may_cancel_but_not_vanish(device):
    inputs = [kg.random((32, 128), normal=(-7, 0.5))]
    assert kg.check(torch.sigmoid, lambda x: 0.5 + 0.5 * (x / 2).tanh(), inputs, device=device)
    assert kg.check(F.softplus, lambda x: (1 + x.exp()).log(), inputs, device=device)
    assert not kg.check(F.softplus, lambda x: 1.01 * F.softplus(x), inputs, device=device)
    assert not kg.check(F.gelu, torch.zeros_like, inputs, device=device)


def test_kernel_may_be_more_accurate_than_reference_without_float64_run():
    def sum_sequentially(x):
        return torch.from_numpy(x.float().numpy().cumsum(-1)[:, -1].copy()).view(torch.int32).view(torch.float32)

    inputs = [kg.random((1, 1 << 20), range=(0, 1))]
    row = kg.check(sum_sequentially, lambda x: x.double().sum(-1).float(), inputs, device="cpu")
    assert (row.verdict, "no float64 run" in row.notes[0]) == ("correct", True), row.detail
    assert not kg.check(sum_sequentially, lambda x: x[:, 4096:].sum(-1), inputs, device="cpu")


class FlashAttention(torch.autograd.Function):
    """Rounds what flash attention rounds: P, the output and dS. `delta_factor` other than 1 is a bug."""

    @staticmethod
    def forward(context, q, k, v, delta_factor):
        probabilities = (q.float() @ k.float().mT / 8).softmax(-1)
        output = (probabilities.to(q.dtype).float() @ v.float()).to(q.dtype)
        context.saved = [tensor.float() for tensor in (q, k, v, probabilities, output)], delta_factor
        return output

    @staticmethod
    def backward(context, gradient):
        (q, k, v, probabilities, output), delta_factor = context.saved
        dtype, gradient = gradient.dtype, gradient.float()
        delta = delta_factor * (output * gradient).sum(-1, keepdim=True)
        ds = (probabilities * (gradient @ v.mT - delta)).to(dtype).float() / 8
        return (ds @ k).to(dtype), (ds.mT @ q).to(dtype), (probabilities.mT @ gradient).to(dtype), None


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("normal", [None, (1, 0.25)])
def test_flash_attention_backward_against_sdpa(device, dtype, normal):
    def check_delta(factor):
        inputs = [kg.random((1, 2, 96, 64), dtype, normal=normal)] * 3

        def attend(q, k, v):
            return FlashAttention.apply(q, k, v, factor)

        return kg.check(
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v), attend, inputs, device=device, passes="backward"
        )

    assert check_delta(1)
    row = check_delta(0.5)
    assert (row.verdict, row.failure.hint) == ("wrong", "")


def quantize_rows(x):
    step = x.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return (x / step).round() * step


def test_precision_of_products_alone(device):
    def check_mlp(kernel, precision):
        inputs = [kg.random((64, 128)), kg.random((96, 128))]
        return kg.check(lambda x, w: (F.linear(x, w), x.tanh()), kernel, inputs, device=device, precision=precision)

    def run_in_bfloat16(x, w, activation_dtype=torch.float32):
        return F.linear(x.to(bf16), w.to(bf16)).float(), x.to(activation_dtype).tanh().float()

    assert check_mlp(run_in_bfloat16, "bfloat16_products").precision == "bfloat16_products"
    assert check_mlp(run_in_bfloat16, "bfloat16_products")
    assert not check_mlp(lambda x, w: run_in_bfloat16(x, w, bf16), "bfloat16_products")
    assert check_mlp(lambda x, w: run_in_bfloat16(x, w, bf16), "bfloat16")
    assert check_mlp(lambda x, w: (F.linear(quantize_rows(x), quantize_rows(w)), x.tanh()), "int8")
    assert not check_mlp(lambda x, w: (F.linear(quantize_rows(x), quantize_rows(w)), x.tanh()), "float16_products")


def test_declared_precision_reaches_inside_sdpa(device):
    def attend_eagerly(q, k, v):
        return (q @ k.mT / 8).float().softmax(-1).to(bf16) @ v

    arguments = (F.scaled_dot_product_attention, attend_eagerly, [kg.random((1, 2, 64, 64), bf16, normal=(0, 4))] * 3)
    assert not kg.check(*arguments, device=device)
    assert kg.check(*arguments, device=device, precision="bfloat16")


def test_declared_precision_does_not_round_angles(device):
    frequencies = 1e4 ** -torch.linspace(0, 1, 64, device=device)

    def rotate(x, angle_dtype, dtype):
        angles = torch.outer(torch.arange(len(x), device=x.device).to(angle_dtype), frequencies.to(angle_dtype))
        return (x.to(dtype) * angles.cos().to(dtype)).float()

    def check_angles(angle_dtype):
        reference = lambda x: rotate(x, torch.float32, torch.float32)  # noqa: E731
        kernel = lambda x: rotate(x, angle_dtype, bf16)  # noqa: E731
        return kg.check(reference, kernel, [kg.random((1024, 64))], device=device, precision="bfloat16")

    assert check_angles(torch.float32)
    assert check_angles(bf16).verdict == "wrong"


@pytest.mark.parametrize(
    "damage", [lambda y: y * 1.0005, lambda y: y + 3e-4 * y.flip(-1), lambda y: y + 3e-4 * torch.randn_like(y)]
)
@pytest.mark.parametrize("normal", [None, (5, 0.1)])
def test_damaged_output_earns_no_hint(device, damage, normal):
    def normalize(x):
        return F.layer_norm(x, (128,))

    row = kg.check(normalize, lambda x: damage(normalize(x)), [kg.random((64, 128), normal=normal)], device=device)
    assert (row.verdict, row.failure.hint) == ("wrong", "")


def test_flush_to_zero_of_caller_does_not_reach_reference():
    seen = set()

    def negate(x):
        seen.add((torch.tensor(1e-38) / 4).item() > 0)
        return -x

    torch.set_flush_denormal(True)
    try:
        assert kg.check(negate, torch.neg, [kg.random(64)], device="cpu")
        assert (torch.tensor(1e-38) / 4).item() == 0
    finally:
        torch.set_flush_denormal(False)
    assert seen == {True}

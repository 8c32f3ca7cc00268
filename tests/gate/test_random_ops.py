"""Ops that draw random numbers are judged by their distribution."""

import pytest
import torch
import torch.nn.functional as F

import kernelgate as kg


def drop_elements(x, rate=0.1, mask_shape=None, generator=None):
    return x * (torch.rand(mask_shape or x.shape, device=x.device, generator=generator) >= rate) / (1 - rate)


DROPOUT_KERNELS = {
    "right": drop_elements,
    "other_rate": lambda x: drop_elements(x, 0.12),
    "one_mask_for_all_rows": lambda x: drop_elements(x, mask_shape=(1, 128)),
    "one_draw_per_row": lambda x: drop_elements(x, mask_shape=(64, 1)),
    "fixed_seed": lambda x: drop_elements(x, generator=torch.Generator(x.device).manual_seed(1)),
    "scaled": lambda x: drop_elements(x) * 1.02,
    "last_element_zero": lambda x: drop_elements(x).flatten().index_fill(0, x.new_tensor([-1]).long(), 0).view_as(x),
    "identity": torch.clone,
}


@pytest.mark.parametrize("name", DROPOUT_KERNELS)
def test_dropout_verdict(device, name):
    row = kg.check(lambda x: F.dropout(x, 0.1), DROPOUT_KERNELS[name], [kg.random((64, 128))], device=device)
    assert row.verdict == ("correct" if name == "right" else "wrong"), row.detail
    assert "false-alarm rate of 1e-06" in row.notes[0]


def sample_by_gumbel_noise(logits):
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (sample_by_gumbel_noise, "correct"),
        (lambda logits: sample_by_gumbel_noise(logits * 2), "wrong"),
        (lambda logits: sample_by_gumbel_noise(logits * 0), "wrong"),
        (lambda logits: logits.argmax(-1), "wrong"),
    ],
)
def test_sampling_verdict(device, kernel, verdict):
    def sample_tokens(logits):
        return torch.multinomial(logits.softmax(-1), 1)[:, 0]

    assert kg.check(sample_tokens, kernel, [kg.random((32, 16))], device=device).verdict == verdict


def test_noise_of_equal_variance_and_other_shape_fails(device):
    def check_noise(draw_noise):
        inputs = [kg.random((64, 128))]
        return kg.check(lambda x: x + torch.randn_like(x), lambda x: x + draw_noise(x), inputs, device=device)

    assert check_noise(lambda x: -torch.randn_like(x))
    assert not check_noise(lambda x: (torch.rand_like(x) - 0.5) * 12**0.5)


def test_random_kernel_is_timed_and_differentiated(device):
    inputs = [kg.random((64, 128), torch.bfloat16)]
    report = kg.compare(
        lambda x: F.dropout(x, 0.1), drop_elements, inputs, device=device, passes=["forward", "backward"]
    )
    assert [row.speedup is not None for row in report.rows] == [True, True], str(report)

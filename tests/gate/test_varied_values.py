"""Kernels that pass on N(0, 1) and fail on values that models produce, each beside a right one."""

import math

import pytest
import torch
import torch.nn.functional as F

import kernelgate as kg

f16, bf16 = torch.float16, torch.bfloat16


@pytest.fixture
def check(device):
    return lambda *arguments, **options: kg.check(*arguments, device=device, **options)


def compute_tiled_logsumexp(x, initial_maximum):
    maximum, total = torch.full_like(x[:, 0], initial_maximum), torch.zeros_like(x[:, 0])
    for tile in x.split(32, -1):
        new_maximum = maximum.maximum(tile.amax(-1))
        total = total * (maximum - new_maximum).exp() + (tile - new_maximum[:, None]).exp().sum(-1)
        maximum = new_maximum
    return maximum + total.log()


@pytest.mark.parametrize("row_count", [1, 3, 64])
def test_logits_get_runs_of_negative_infinity_and_low_rows(check, row_count):
    def check_initial_maximum(value, **options):
        inputs = [kg.random((row_count, 256))]
        return check(lambda x: x.logsumexp(-1), lambda x: compute_tiled_logsumexp(x, value), inputs, **options)

    assert check_initial_maximum(-3e38)
    assert "offset by -32" in check_initial_maximum(0).detail
    row = check_initial_maximum(-math.inf)
    assert "starts with a run of -inf in x" in row.detail
    assert "finite_inputs" in row.failure.hint
    declared = check_initial_maximum(-math.inf, assumes="finite_inputs")
    assert (declared.verdict, declared.assumes) == ("correct", ["finite_inputs"])
    assert "assumes finite_inputs" in str(declared)
    assert not check_initial_maximum(0, assumes="finite_inputs")


def test_declaration_is_suggested_only_if_it_suffices(check):
    def compute_with_two_faults(x):
        result = compute_tiled_logsumexp(x + 0, -math.inf)
        return result.masked_fill(x[:, -2].abs() > 500, 0)

    row = check(lambda x: x.logsumexp(-1), compute_with_two_faults, [kg.random((64, 256))])
    assert ("-inf" in row.detail, row.failure.hint) == (True, "")


def test_zero_row_is_named_and_shrunk_to_one_row(check):
    row = check(lambda x: F.normalize(x, dim=-1), lambda x: x / x.norm(dim=-1, keepdim=True), [kg.random((64, 96))])
    assert "with a row of zeros in x (only row 51)" in row.detail
    assert row.detail.endswith("it assumes that no row of x is zero")
    assert (row.failure.trial, row.failure.failed) == ("zero-rows/0/51:0", 96)


def test_outlier_overflows_float16_squares_unless_range_is_stated(check):
    def compute_norms(x):
        return x.square().float().sum(-1).sqrt().to(f16)

    row = check(lambda x: x.norm(dim=-1), compute_norms, [kg.random((64, 128), f16)])
    assert "a channel × 1000 in x" in row.detail
    assert "state the range" in row.failure.hint
    assert check(lambda x: x.norm(dim=-1), compute_norms, [kg.random((64, 128), f16, range=(-4, 4))])


@pytest.mark.parametrize("shape", [(128, 16), (4, 16, 8, 8)])
def test_offset_channel_finds_variance_from_rounded_moments(check, shape):
    def normalize_channels(x, moment_dtype):
        wide, dimensions = x.float(), [0, *range(2, x.dim())]
        mean, mean_square = (power.mean(dimensions, True).to(moment_dtype).float() for power in (wide, wide * wide))
        return ((wide - mean) * ((mean_square - mean * mean).clamp_min(0) + 1e-5).rsqrt()).to(x.dtype)

    def check_moments(dtype):
        inputs = [kg.random(shape, bf16)]
        return check(
            lambda x: F.batch_norm(x, None, None, training=True), lambda x: normalize_channels(x, dtype), inputs
        )

    assert check_moments(torch.float32)
    assert "offset by" in check_moments(bf16).detail


def test_integer_output_is_checked_on_varied_values(check):
    def find_maximum_from_zero(x):
        return torch.where(x.amax(-1) > 0, x.argmax(-1), 0)

    inputs = [kg.random((64, 128))]
    assert "offset by -32" in check(lambda x: x.argmax(-1), find_maximum_from_zero, inputs).detail
    assert check(lambda x: x.argmax(-1), lambda x: 127 - x.flip(-1).argmax(-1), inputs)


def test_unread_padding_holds_nan(check):
    def pool_by_selection(x, lengths):
        is_token = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        with torch.no_grad():
            return x.where(is_token[..., None], 0).sum(1)

    def pool_by_product(x, lengths):
        return (x * (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]).sum(1)

    inputs = [kg.random((8, 24, 32)), kg.random(8, torch.int64, range=(1, 25))]
    assert "NaN in the elements of x" in check(pool_by_selection, pool_by_product, inputs).detail
    assert check(pool_by_selection, pool_by_product, inputs, assumes="finite_inputs")
    assert check(pool_by_product, pool_by_selection, inputs)


def test_table_and_inactive_side_of_activation_hold_no_garbage(check):
    inputs = [kg.random(16, torch.int64, range=(0, 200)), kg.random((200, 32))]
    assert check(lambda ids, table: table[ids], lambda ids, table: F.one_hot(ids, 200).float() @ table, inputs)
    assert check(lambda x: x.where(x > 0, 0), lambda x: x * (x > 0), [kg.random((32, 64))])


@pytest.mark.parametrize(("clamp", "end"), [({"min": 1}, "lowest"), ({"max": 9998}, "highest")])
def test_ends_of_integer_range_are_tried(check, clamp, end):
    inputs = [kg.random((10000, 32)), kg.random(4, torch.int64, range=(0, 10000))]
    row = check(lambda table, ids: table[ids], lambda table, ids: table[ids.clamp(**clamp)], inputs)
    assert (f"the {end} value of its range in ids" in row.detail, row.failure.hint) == (True, "")


def test_sentinel_that_reference_handles_is_added_to_factory_values(check):
    def make_inputs():
        return [torch.randn(50, 32), torch.randint(50, (24,))]

    def look_up_valid_rows(table, ids):
        return torch.where(ids[:, None] >= 0, table[ids], 0)

    assert "sentinel" in check(look_up_valid_rows, lambda table, ids: table[ids], make_inputs).detail
    assert check(lambda table, ids: table[ids], lambda table, ids: table.index_select(0, ids), make_inputs)


@pytest.mark.parametrize(
    ("reference", "one_branch"),
    [
        (F.leaky_relu, torch.clone),
        (F.hardtanh, torch.clone),
        (torch.abs, torch.clone),
        (lambda x: x.clamp(max=6), torch.clone),
        (lambda x: F.smooth_l1_loss(x, x.flip(0), reduction="none"), lambda x: (x - x.flip(0)).square() / 2),
    ],
)
def test_factory_range_is_left_to_reach_branch(check, reference, one_branch):
    assert "another branch" in check(reference, one_branch, lambda: [torch.rand(32, 64)]).detail
    assert check(reference, one_branch, [kg.random((32, 64), range=(0, 1))])


def test_factory_range_is_kept_without_branch(check):
    assert check(lambda x: x * x, lambda x: (2 * x.log()).exp(), lambda: [torch.rand(32, 64) + 0.1])
    assert check(lambda x: x.softmax(-1), lambda x: F.normalize(x.exp(), 1, -1), lambda: [torch.rand(32, 64) * 16 - 8])


@pytest.mark.parametrize(
    "make_tensor",
    [
        lambda: torch.randn(32, 64),
        lambda: torch.rand(32, 64),
        lambda: torch.randn(32, 64).softmax(-1),
        lambda: torch.randint(100, (32, 64)),
        lambda: torch.ones(32, 64),
    ],
)
def test_cached_result_fails_on_fixed_tensor(check, make_tensor):
    cache = {}
    row = check(lambda x: x * 3, lambda x: cache.setdefault("y", x * 3).clone(), [make_tensor()])
    assert row.verdict == "wrong"


def test_fixed_tensors_keep_their_meaning(check, device):
    with torch.device(device):
        x, probabilities, unit_rows = (
            torch.randn(32, 64),
            torch.randn(32, 64).softmax(-1),
            F.normalize(torch.randn(32, 64)),
        )
        angles = torch.outer(torch.arange(32.0), 0.8 ** torch.arange(32.0)).repeat(1, 2)
        mask, triangle = (torch.rand(32, 64) < 0.7).float(), torch.randn(64, 64).tril()
    assert check(lambda p, x: (p * x).sum(-1) / p.sum(-1), lambda p, x: (p * x).sum(-1), [probabilities, x])
    assert check(lambda u, x: F.normalize(u) * x, torch.mul, [unit_rows, x])
    assert check(torch.mul, lambda cos, x: cos[:, :32].repeat(1, 2) * x, [angles.cos(), x])
    assert check(torch.mul, lambda mask, x: x.where(mask > 0, 0), [mask, x])
    assert check(torch.mm, lambda x, triangle: x @ triangle.tril(), [x, triangle])


def test_diagonally_dominant_matrix_stays_so(check, device):
    def solve_by_iteration(matrix, targets):
        solution = torch.zeros_like(targets)
        for _ in range(40):
            solution += (targets - matrix @ solution) / matrix.diagonal()[:, None]
        return solution

    matrix = torch.randn(32, 32, device=device) + 64 * torch.eye(32, device=device)
    assert check(torch.linalg.solve, solve_by_iteration, [matrix, kg.random((32, 64))])


def test_constant_option_keeps_fixed_tensor(check, device):
    x, scale = torch.randn(32, 64, device=device), torch.randn(64, device=device)
    packed = scale.clone()
    assert not check(lambda x, scale: x * scale, lambda x, scale: x * packed, [x, scale])
    assert check(lambda x, scale: x * scale, lambda x, scale: x * packed, [x, scale], constant="scale")


def test_input_that_reference_recomputes_is_not_made_inconsistent(check):
    def make_inputs():
        x = torch.randn(32, 64)
        return [x, x.logsumexp(-1, keepdim=True)]

    assert check(lambda x, lse: x.softmax(-1), lambda x, lse: (x - lse).exp(), make_inputs)


def test_all_ones_mask_gets_padding(check):
    inputs = [kg.random((8, 64)), torch.ones(8, 64, dtype=torch.bool)]
    assert "rows of mask" in check(lambda x, mask: x * mask, lambda x, mask: x.clone(), inputs).detail


def test_fixed_mask_changes_unless_it_is_causal(check, device):
    mask = torch.rand(64, 64, device=device) < 0.7
    assert not check(torch.mul, lambda x, _: x * mask, [kg.random((64, 64)), mask.clone()])
    assert check(torch.mul, lambda x, _: x.tril(), [kg.random((64, 64)), torch.ones_like(mask).tril()])


def test_attention_bias_gets_runs_of_negative_infinity(check):
    def attend_with_unguarded_tiles(q, k, v, bias):
        logits = q @ k.mT / 8 + bias
        return (logits - compute_tiled_logsumexp(logits, -math.inf)[:, None]).exp() @ v

    row = check(F.scaled_dot_product_attention, attend_with_unguarded_tiles, [kg.random((64, 64))] * 4)
    assert "a run of -inf" in row.detail


def test_input_below_bound_is_amplified_or_reported(check):
    inputs = [kg.random((64, 128), bf16), kg.random((64, 128), bf16)]
    row = check(lambda x, y: x.add(y, alpha=1e-3), lambda x, y: x.add(y, alpha=2e-3), inputs)
    assert "y scaled up until it affects the result" in row.detail
    row = check(lambda x, y: x.add(y, alpha=1e-9), lambda x, y: x.clone(), inputs)
    assert (row.verdict, row.notes) == ("correct", ["not covered: y does not affect the result by more than the bound"])


@pytest.mark.parametrize("dtype", [torch.float32, bf16])
@pytest.mark.parametrize("bounds", [None, (-1, 1)])
def test_update_in_place_is_judged_by_its_change(check, dtype, bounds):
    rate = 1e-3 if dtype == bf16 else 5e-6
    inputs = [kg.random((64, 128), dtype, range=bounds)] * 2

    def update_average(average, value):
        average.lerp_(value, rate)

    assert check(update_average, lambda average, value: None, inputs).verdict == "wrong"
    assert check(update_average, lambda a, v: [None, a.copy_(a.float() + rate * (v.float() - a.float()))][0], inputs)


@pytest.mark.alone
@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
def test_stress_adds_extreme_offsets(check):
    def compute_variance_in_one_pass(x):
        return (x * x).mean(-1) - x.mean(-1).square()

    arguments = (lambda x: x.var(-1, correction=0), compute_variance_in_one_pass, [kg.random((64, 64))])
    assert check(*arguments)
    verdicts = {entry.name: entry.verdict for entry in check(*arguments, stress=True).stress}
    assert verdicts["huge-offset"] == "wrong"

"""Op recognition, fusion, and the numerical results of the generated kernels."""

import json
import math
import random
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernelgate as kg

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
FUNCTIONS = {
    "relu": lambda x: F.relu(x),
    "gelu": lambda x: F.gelu(x),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": lambda x: F.silu(x),
    "sigmoid": lambda x: x.sigmoid(),
    "tanh": lambda x: x.tanh(),
    "abs": lambda x: x.abs(),
    "add": lambda x, y: x + y,
    "mul": lambda x, y: x * y,
    "silu_mul": lambda x, y: F.silu(x) * y,
    "add_relu": lambda x, y: F.relu(x + y),
    "softmax": lambda x: x.softmax(-1),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.alone
def test_each_kernel_passes_gate_with_stress(convert, device, name, dtype):
    function = FUNCTIONS[name]
    _, report = convert(function, [kg.random((5, 12), dtype)] * function.__code__.co_argcount, stress=True)
    assert [kernel.name for kernel in report.kept] == [name] and not report.left_alone, report
    for outcome in (*report.kernels, *report.whole):
        passed = {entry.name for entry in outcome.row.stress if entry.verdict == "correct"}
        assert {"size_12=0", "size_12=4099", "transposed", "sliced", "unaligned", "nan", "subnormal"} <= passed


CALL_FORMS = {
    "relu": [torch.relu, torch.relu_, nn.ReLU(), nn.ReLU(inplace=True), torch.Tensor.relu, torch.ops.aten.relu.default],
    "gelu": [nn.GELU(), torch.ops.aten.gelu_],
    "gelu_tanh": [nn.GELU("tanh")],
    "silu": [nn.SiLU(), nn.SiLU(True), lambda x: x * torch.sigmoid(x), lambda x: x.sigmoid().mul_(x)],
    "sigmoid": [torch.sigmoid, F.sigmoid, nn.Sigmoid(), torch.special.expit, lambda x: x.sigmoid_()],
    "tanh": [torch.tanh, F.tanh, nn.Tanh(), torch.tanh_],
    "abs": [abs, torch.abs, torch.absolute, lambda x: x.absolute_()],
    "add": [
        lambda x: 2 + x,
        lambda x: x.__iadd__(True),
        lambda x: torch.add(input=x, other=x, alpha=-0.5),
        lambda x: x.add_(3, alpha=2),
        lambda x: torch.add(1.5, x, alpha=3),
        lambda x: torch.ops.aten.add.Scalar(x, 2, 3),
    ],
    "mul": [lambda x: -2 * x, lambda x: x.__imul__(x), lambda x: torch.multiply(x, 0.1), lambda x: x.multiply_(2)],
    "softmax": [
        nn.Softmax(dim=2),
        lambda x: F.softmax(x, dim=-1),
        lambda x: torch.special.softmax(x, 2),
        lambda x: torch.softmax(x, axis=-1, dtype=torch.float32),
    ],
}


@pytest.mark.parametrize("name", CALL_FORMS)
def test_every_call_form_is_recognized(check_against_eager, name):
    for function in CALL_FORMS[name]:
        assert check_against_eager(function, torch.randn(2, 3, 5)) == [name]


def test_composite_ops_are_recognized_in_inference_mode(convert, launched_kernels, device):
    def apply_aliased_ops(x):
        return torch.special.expit(x.absolute_()).multiply(2).softmax(-1)

    fast, _ = convert(apply_aliased_ops, [kg.random((2, 3))])
    with torch.inference_mode():
        for x in torch.randn(3, 4, 3, device=device):
            launched_kernels.clear()
            torch.testing.assert_close(fast(x.clone()), apply_aliased_ops(x))
    assert launched_kernels == ["abs_sigmoid_mul", "softmax"]


@pytest.mark.parametrize(
    ("function", "dtype", "op", "reason"),
    [
        (torch.exp, torch.float32, "exp", "not among the ops"),
        (lambda x: x.softmax(0), torch.float32, "softmax", "not over the last dimension"),
        (lambda x: x.softmax(-1, dtype=torch.float16), torch.float32, "softmax", "rounds its input"),
        (lambda x: x.softmax(-1, dtype=torch.float32), torch.int32, "softmax", "int32"),
        (lambda x: x + x, torch.int32, "add", "int32"),
        (lambda x: -x / 2, torch.float32, "div", "only in a chain"),
        (lambda x: x.div(2, rounding_mode="floor"), torch.float32, "div", "not among the ops"),
        (lambda x: x**4, torch.float32, "pow", "not among the ops"),
        (torch.tanh, torch.float64, "tanh", "float64"),
        (lambda x: x * 1j, torch.float32, "mul", "complex64"),
        (lambda x: (x > 0) * (x < 1), torch.float32, "mul", "bool"),
        (lambda x: torch.tanh(x, out=torch.empty_like(x)), torch.float32, "tanh", "out="),
        (lambda x: x[:0].relu(), torch.float32, "relu", "empty"),
        (lambda x: x[0].add_(x[1]), torch.float32, "add", "through another view"),
        (lambda x: (x.relu(), x.sin())[1], torch.float32, "relu", "not used"),
    ],
)
def test_report_gives_reason_for_unconverted_op(convert, device, function, dtype, op, reason):
    fast, report = convert(function, [kg.random((4, 6), dtype)])
    assert not report and not report.kernels and not report.source
    assert reason in {entry.op: entry.reason for entry in report.left_alone}[op] and reason in str(report)
    x = kg.random((4, 6), dtype).draw(device)
    torch.testing.assert_close(fast(x.clone()), function(x.clone()))


@pytest.mark.parametrize("name", ["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "abs"])
def test_activation_is_accurate_over_float32_range(convert, device, name):
    magnitudes = torch.cat([torch.logspace(-37, 38, 3000), torch.linspace(0, 20, 20000)])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([math.inf, -math.inf, math.nan])]).to(device)
    fast, _ = convert(FUNCTIONS[name], [kg.random(x.shape)])
    assert fast.why_original(x) == ""
    # Only gelu's negative tail, where eager has no correct digit either, needs an absolute tolerance.
    atol = 1e-7 if "gelu" in name else 1e-35
    rtol = 2e-5 if name in ("silu", "sigmoid") else 6e-7  # The exponent's rounding grows with |x|.
    torch.testing.assert_close(fast(x).double(), FUNCTIONS[name](x.double()), rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize("width", [1, 33, 16384, 16385, 40001])
def test_softmax_matches_eager_on_masked_rows_of_any_width(check_against_eager, width):
    x = torch.randn(6, width) * 5
    x[0] = -math.inf
    x[1, :-1] = -math.inf
    x[2, width // 2 :] = -math.inf
    x[3, -1], x[4, 0] = math.nan, math.inf
    for view in (x, x.T.contiguous().T):
        assert check_against_eager(FUNCTIONS["softmax"], view, rtol=2e-5, atol=1e-30) == ["softmax"]


@pytest.mark.parametrize("scalar", [math.inf, -math.inf, math.nan, 1e-40, 1e300, -3, 2**40, 0])
def test_kernel_matches_eager_for_extreme_scalars(check_against_eager, scalar):
    assert check_against_eager(lambda x: (x * scalar).relu() + x, torch.randn(9)) == ["mul_relu_add"]


def test_kernel_promotes_dtypes_like_eager(check_against_eager):
    half, single, bfloat = (torch.randn(4, 8).to(dtype) for dtype in (torch.float16, torch.float32, torch.bfloat16))
    tolerances = {"rtol": 2e-2, "atol": 2e-2}
    for x, y in [(half, single), (half, bfloat), (half, single[0, 0]), (bfloat[0, 0], half[0, 1]), (single, half[0])]:
        assert check_against_eager(lambda x, y: (x * y).tanh(), x, y, **tolerances) == ["mul_tanh"]
    assert check_against_eager(lambda x, y: x.mul_(y), half, single, **tolerances) == ["mul"]


def test_kernel_broadcasts_and_preserves_output_strides(check_against_eager):
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert check_against_eager(lambda x, b: (x + b).relu().permute(0, 2, 3, 1).view(-1), image, torch.randn(3, 1, 1))
    assert check_against_eager(lambda x, y: x * y, torch.randn(5, 1, 3), torch.randn(7, 1))
    assert check_against_eager(lambda x: x.T.tanh().T.view(-1), torch.randn(5, 7))
    assert check_against_eager(lambda x: x[1:, ::3].abs() + x[0, 0], torch.randn(5, 7))
    assert check_against_eager(lambda x: x.expand(4, 3, 7).softmax(-1), torch.randn(3, 1))
    assert check_against_eager(lambda x, y: x + y, torch.randn(300, 1, 301), torch.randn(2, 1))  # Several programs.


def test_kernel_handles_offsets_beyond_32_bits(convert, launched_kernels, device):
    # Only the pages that are accessed become resident.
    x = torch.empty(2**31 + 64, dtype=torch.float16, device=device).as_strided((3, 8), (2**30, 1)).normal_()
    for function in (FUNCTIONS["tanh"], FUNCTIONS["softmax"]):
        fast, _ = convert(function, [kg.random((3, 8), torch.float16)])
        for view in (x, x.T):
            fast(view), fast(view), launched_kernels.clear()
            torch.testing.assert_close(fast(view), function(view))
            assert len(launched_kernels) == 1


def test_fusion_groups_elementwise_chains(check_against_eager):
    x, y = torch.randn(2, 4, 6).unbind()
    x, y, row = x.clone(), y.clone(), torch.randn(6)

    def reuse_sum(x, y):
        total = x + y
        return total, total.relu() * total.tanh()

    def interrupt_chain(x, y):
        total = x + y
        return total.sin() * total

    def apply_long_chain(x):
        for _ in range(20):
            x = (x + 0.5).tanh()
        return x

    assert check_against_eager(reuse_sum, x, y) == ["add_relu_tanh_mul"]
    assert check_against_eager(interrupt_chain, x, y) == ["add", "mul"]
    assert check_against_eager(lambda x, y: F.silu(x.sin()) * y.cos(), x, y) == ["silu_mul"]
    assert check_against_eager(lambda x, s: x * (1 + s), x, row) == ["add_mul"]
    assert check_against_eager(lambda x, s: (t := 1 + s, x * t), x, row) == ["add", "mul"]
    assert check_against_eager(lambda x: F.dropout(x.relu(), training=False).contiguous() * 2, x) == ["relu_mul"]
    assert check_against_eager(lambda x: (x * 2).softmax(-1) * 2, x) == ["mul", "softmax", "mul"]
    assert len(check_against_eager(apply_long_chain, x)) == 2


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x, y: (x - y).relu(), "sub_relu"),
        (lambda x, y: torch.sub(x, y, alpha=-3).abs_().sub_(-2), "sub_abs_sub"),
        (lambda x, y: (1 - x.sigmoid()) * y, "sigmoid_sub_mul"),
        (lambda x, y: torch.rsub(x, y, alpha=2) + 1, "sub_add"),
        (lambda x, y: torch.rsub(x, 3, 2) + y, "sub_add"),
        (lambda x, y: (x / 30).tanh() / y, "div_tanh_div"),
        (lambda x, y: y / -x.relu(), "relu_neg_div"),  # The infinity shows the sign of zero.
        (lambda x, y: x.relu().square() + y**3.0, "relu_square_cube_add"),
        (lambda x, y: (x * 2).masked_fill(y > 0, -math.inf), "mul_masked_fill"),
        (lambda x, y: x.masked_fill_(y[0] > 0, y[0, 0]).relu(), "masked_fill_relu"),
    ],
)
def test_chain_only_ops_are_fused(check_against_eager, function, name):
    assert check_against_eager(function, torch.randn(4, 6), torch.randn(4, 6)) == [name]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64], ids=str)
@pytest.mark.alone
def test_kernel_accepts_bool_and_integer_operands(convert, check_against_eager, dtype):
    def apply_mask(x, mask):
        return x + F.gelu(x) * mask

    assert check_against_eager(apply_mask, torch.randn(4, 6), torch.randint(0, 200, (6, 4)).triu().T.to(dtype)) == [
        "gelu_mul_add"
    ]
    _, report = convert(apply_mask, [kg.random((5, 12), torch.float16), kg.random((5, 1), dtype)], stress=True)
    assert [kernel.name for kernel in report.kept] == ["gelu_mul_add"], report


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.alone
def test_softmax_supports_float32_dtype_argument(convert, check_against_eager, dtype):
    def compute_float32_softmax(x):
        return F.softmax(x, -1, dtype=torch.float32)

    assert check_against_eager(compute_float32_softmax, torch.randn(4, 33, dtype=dtype)) == ["softmax"]
    assert convert(compute_float32_softmax, [kg.random((5, 12), dtype)], stress=True)[1]


def test_fusion_preserves_in_place_side_effects(check_against_eager):
    def update_through_view(x):
        hidden = x.sin()
        row = hidden[0]
        hidden.relu_()
        return row.cos(), hidden.mul_(2)

    def read_then_overwrite(x):
        doubled = x * 2
        x.zero_()
        return doubled + 1

    def add_own_transpose(x):
        return x.add_(x.T * 2)

    def update_first_input(x, y):
        return x.mul_(2) + y

    square = torch.randn(40, 40)
    assert check_against_eager(update_through_view, square) == ["relu", "mul"]
    assert check_against_eager(read_then_overwrite, square) == ["mul", "add"]
    assert check_against_eager(add_own_transpose, square) == ["mul", "add"]
    assert check_against_eager(lambda x: x[::2, 1:].tanh_(), square) == ["tanh"]
    assert check_against_eager(update_first_input, square, square.clone()) == ["mul_add"]
    assert check_against_eager(update_first_input, square, square.T) == ["mul", "add"]


def make_random_function(seed):
    """Return a random sequence of ops, including views and in-place updates that fusion must not reorder."""
    generator = random.Random(seed)
    steps = [
        *[lambda a, b, f=f: f(a) for f in (F.relu, F.gelu, F.silu, torch.sigmoid, torch.tanh, abs)],
        *[lambda a, b: a + b, lambda a, b: a * b.tanh(), lambda a, b: torch.add(a, b, alpha=-0.5)] * 2,
        *[lambda a, b: 0.5 * a, lambda a, b: a + 1, lambda a, b: a.softmax(-1), lambda a, b: a.sin()],
        *[lambda a, b: a - b, lambda a, b: 1 - a, lambda a, b: a.div_(2), lambda a, b: a.masked_fill(b > 9e9, 1)],
        *[lambda a, b: a.T, lambda a, b: a[:1], lambda a, b: a[:, -1:], lambda a, b: a.detach()],
        *[lambda a, b: a.relu_(), lambda a, b: a.tanh_(), lambda a, b: a.neg_(), lambda a, b: a.mul_(0.5)],
        *[lambda a, b: a.add_(b[: len(a), : a.shape[1]].sigmoid())] * 2,
    ]
    chosen = [
        (generator.choice(steps), -generator.randint(1, 3), generator.randrange(3 + index)) for index in range(14)
    ]
    returned = generator.sample(range(17), 3)

    def run_steps(*values):
        values = list(values)
        for step, first, second in chosen:
            values.append(step(values[first], values[second]))
        return values[-1].tanh(), *(values[index] for index in returned)

    return run_steps


def test_random_graphs_match_eager(check_against_eager, device):
    fused_count = 0
    for seed in range(120 if device == "cpu" else 4):
        inputs = torch.randn(5, 5), torch.randn(5, 5).T, torch.randn(1, 5)
        fused_count += any(
            "_" in name for name in check_against_eager(make_random_function(seed), *inputs, rtol=1e-5, atol=1e-5)
        )
    assert fused_count > seed / 2


def test_kernels_compile_for_hopper_with_vector_accesses_and_no_spills(run_program):
    memory_bound = ["gelu", "gelu_tanh", "tanh", "silu_mul", "softmax", "bias"]
    irregular = ["row_scale", "over_2^31", "odd_views", "one_element", "narrow_softmax", "widest_whole_softmax"]
    irregular += ["masked", "widening_softmax"]
    cases = [f"{name}:bfloat16" for name in (*memory_bound, *irregular)]
    cases += [f"{name}:{str(dtype)[6:]}" for name in ("every_op", "softmax", "wide_softmax") for dtype in DTYPES]
    script = Path(__file__).with_name("compile_for_hopper.py")
    statistics = json.loads(
        run_program(sys.executable, script, *set(cases), env={"TRITON_INTERPRET": "0"}, exit=0).stdout
    )
    assert statistics.keys() == set(cases) and not any(kernel["spills"] for kernel in statistics.values())
    for case, kernel in statistics.items():
        name = case.partition(":")[0]
        if name not in irregular:
            assert kernel["accesses"] == ["LDG.E.128", "STG.E.128"], case
        # At 3 TB/s, an H100 stays memory-bound up to about 39 instructions per 16-bit element read and written.
        assert name not in memory_bound or kernel["instructions_per_element"] < 24, case

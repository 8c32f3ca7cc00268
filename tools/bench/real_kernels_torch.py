"""The Python implementations in `torch._refs` and `torch._decomp`, against the ATen ops that they mirror."""

import torch
import torch._refs.nn.functional as functional_refs
import torch.nn.functional as F
from real_kernels import Function, Input, Kernel, make_inputs
from torch import _refs as refs
from torch._decomp import decompositions
from torch.nn.attention import flex_attention as flex

aten = torch.ops.aten
MATRIX, ROW, IMAGE, CHANNELS = (48, 100), (100,), (4, 6, 9, 11), (6,)
X, LOGITS, PROBABILITIES = Input(MATRIX), Input(MATRIX, is_logits=True), Input(MATRIX, (0, 1))
LABELS, CLASS_WEIGHTS = Input((48,), (0, 100), torch.int64), Input(ROW, (0.1, 2))
MEAN, FLOAT32 = 1, (torch.float32,)


def make_kernel(
    name: str, inputs: list[Input], call: Function | None = None, helpers: str = "", **options: object
) -> Kernel:
    """`call(op, *tensors)` supplies the other arguments. `helpers` names more functions of the module to mutate."""
    package, op = name.split("/")[:2]
    module, native = {"refs": (refs, torch), "functional": (functional_refs, F), "decomp": (decompositions, aten)}[
        package
    ]
    call = call or (lambda function, *tensors: function(*tensors))
    python_op, native_op = getattr(module, op), getattr(native, op)
    return Kernel(
        f"torch.{name}",
        lambda *tensors: call(python_op, *tensors),
        lambda *tensors: call(native_op, *tensors),
        inputs,
        [python_op, *(getattr(module, helper) for helper in helpers.split())],
        **options,
    )


def bind_arguments(*arguments: object, **options: object) -> Function:
    return lambda op, *tensors: op(*tensors, *arguments, **options)


def call_layer_norm_backward(op: Function, *tensors: torch.Tensor) -> object:
    gradient, x, weight, bias = tensors
    _, mean, rstd = torch.native_layer_norm(x, ROW, weight, bias, 1e-5)
    return op(gradient, x, ROW, mean, rstd, weight, bias, [True] * 3)


def call_group_norm_backward(op: Function, gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> object:
    _, mean, rstd = torch.native_group_norm(x, weight, None, 4, 6, 99, 2, 1e-5)
    return op(gradient, x, mean, rstd, weight, 4, 6, 99, 2, [True] * 3)


def call_batch_norm_backward(op: Function, gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> object:
    _, mean, rstd = torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)
    return op(gradient, x, weight, None, None, mean, rstd, True, 1e-5, [True] * 3)


def call_nll_loss_backward(op: Function, *tensors: torch.Tensor) -> object:
    gradient, x, labels, weight = tensors
    return op(gradient, x, labels, weight, MEAN, 0, aten.nll_loss_forward(x, labels, weight, MEAN, 0)[1])


def make_flex_kernel(name: str, attend: Function, score_mod: Function) -> Kernel:
    def compute_reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        head, index = (torch.arange(size, device=q.device) for size in q.shape[1:3])
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        scores = score_mod(scores, 0, head[:, None, None], index[:, None], index)
        return (scores.softmax(-1) @ v.float()).to(q.dtype)

    inputs = make_inputs(*[(1, 2, 48, 32)] * 3)
    return Kernel(f"flex/{name}", lambda q, k, v: attend(q, k, v, score_mod), compute_reference, inputs)


SCORE_MODS = {
    "causal": lambda score, batch, head, row, column: torch.where(row >= column, score, -torch.inf),
    "alibi": lambda score, batch, head, row, column: score - (row - column).abs() / (4 * head + 4),
    "softcap": lambda score, batch, head, row, column: 20 * torch.tanh(score / 20),
}
# fmt: off
KERNELS = [
    make_kernel("refs/native_layer_norm", make_inputs(MATRIX, ROW, ROW),
                lambda op, x, weight, bias: op(x, ROW, weight, bias, 1e-5)[0], "_normalize"),
    make_kernel("refs/native_group_norm", make_inputs(IMAGE, CHANNELS, CHANNELS),
                lambda op, *tensors: op(*tensors, 4, 6, 99, 2, 1e-5)[0]),
    make_kernel("refs/logsumexp", [LOGITS], bind_arguments(1)),
    make_kernel("refs/softmax", [LOGITS], bind_arguments(1)),
    make_kernel("refs/logaddexp", [LOGITS, LOGITS]),
    make_kernel("refs/lerp", [X, X, X]),
    make_kernel("refs/addcdiv", [X, X, X], bind_arguments(value=0.3)),
    make_kernel("refs/renorm", [X], bind_arguments(2, 0, 10.0)),
    make_kernel("refs/roll", [X], bind_arguments(7, 1)),
    make_kernel("refs/triu", [X], bind_arguments(3)),
    make_kernel("refs/cumsum", [X], bind_arguments(1), "_cumsumprod_common"),
    make_kernel("refs/constant_pad_nd", [X], bind_arguments((2, -3, -1, 4), 0.5)),
    make_kernel("refs/addr", make_inputs(MATRIX, (48,), ROW), bind_arguments(beta=0.5, alpha=2.0)),
    make_kernel("functional/gelu", [X], bind_arguments(approximate="tanh")),
    make_kernel("functional/softplus", [X], bind_arguments(2.0, 20.0)),
    make_kernel("functional/selu", [X]),
    make_kernel("functional/softshrink", [X], bind_arguments(0.5)),
    make_kernel("functional/glu", [X]),
    make_kernel("functional/huber_loss", [X, X], bind_arguments(reduction="none", delta=1.5)),
    make_kernel("functional/smooth_l1_loss", [X, X], bind_arguments(beta=0.5), "_apply_loss_reduction"),
    make_kernel("functional/poisson_nll_loss", [X, Input(MATRIX, (0, 20))],
                bind_arguments(full=True, reduction="none")),
    make_kernel("functional/triplet_margin_loss", [X, X, X], bind_arguments(swap=True, reduction="none"),
                "_triplet_margin_with_distance_loss pairwise_distance"),
    make_kernel("functional/nll_loss", [X, LABELS, CLASS_WEIGHTS], bind_arguments(ignore_index=0), "_nll_loss_nd"),
    make_kernel("decomp/gelu_backward", [X, X], bind_arguments(approximate="tanh")),
    make_kernel("decomp/elu_backward", [X, X], lambda op, gradient, x: op(gradient, 1.5, 1.1, 0.9, False, x)),
    make_kernel("decomp/mish_backward", [X, X]),
    make_kernel("decomp/silu_backward", [X, X]),
    make_kernel("decomp/hardswish_backward", [X, X]),
    make_kernel("decomp/softplus_backward", [X, X], bind_arguments(2.0, 20.0)),
    make_kernel("decomp/glu_backward", [Input((48, 50)), X], bind_arguments(1)),
    make_kernel("decomp/log_sigmoid_forward", [X], lambda op, x: op(x)[0]),
    make_kernel("decomp/_log_softmax", [LOGITS], bind_arguments(1, False)),
    make_kernel("decomp/_softmax_backward_data", [X, LOGITS],
                lambda op, gradient, x: op(gradient, x.softmax(1), 1, x.dtype)),
    make_kernel("decomp/huber_loss_backward", [Input(()), X, X], bind_arguments(MEAN, 1.5)),
    make_kernel("decomp/binary_cross_entropy", [PROBABILITIES, PROBABILITIES, CLASS_WEIGHTS], bind_arguments(0)),
    make_kernel("decomp/binary_cross_entropy_backward", [Input(()), PROBABILITIES, PROBABILITIES, CLASS_WEIGHTS]),
    make_kernel("decomp/binary_cross_entropy_with_logits", [X, PROBABILITIES, CLASS_WEIGHTS, CLASS_WEIGHTS]),
    make_kernel("decomp/multi_margin_loss", [X, LABELS, CLASS_WEIGHTS],
                lambda op, x, labels, weight: op(x, labels, 2, 1.0, weight, 0), dtypes=FLOAT32),
    make_kernel("decomp/nll_loss_backward", [Input(()), X, LABELS, CLASS_WEIGHTS], call_nll_loss_backward,
                "_nll_loss_backward"),
    make_kernel("decomp/embedding_dense_backward", [X, Input((48,), (0, 20), torch.int64)],
                bind_arguments(20, 0, True)),
    make_kernel("decomp/native_layer_norm_backward", make_inputs(MATRIX, MATRIX, ROW, ROW), call_layer_norm_backward),
    make_kernel("decomp/native_group_norm_backward", make_inputs(IMAGE, IMAGE, CHANNELS), call_group_norm_backward),
    make_kernel("decomp/native_batch_norm_backward", make_inputs(IMAGE, IMAGE, CHANNELS), call_batch_norm_backward),
    make_kernel("decomp/native_batch_norm", [*make_inputs(IMAGE, *[CHANNELS] * 3), Input(CHANNELS, (0, 4))],
                lambda op, *tensors: op(*tensors, True, 0.1, 1e-5)[0], "native_batch_norm_helper"),
    make_kernel("decomp/_weight_norm_interface", make_inputs(MATRIX, (48, 1)), lambda op, v, g: op(v, g)[0]),
    make_kernel("decomp/adaptive_avg_pool2d", [Input(IMAGE)], bind_arguments((4, 7))),
    make_kernel("decomp/upsample_bilinear2d", [Input(IMAGE)], bind_arguments((14, 25), False),
                "_upsample_linear _compute_scale _compute_source_index"),
    make_kernel("decomp/grid_sampler_2d", make_inputs(IMAGE, (4, 5, 7, 2)), bind_arguments(0, 0, False),
                "_grid_sampler_2d", dtypes=FLOAT32),
    *(make_flex_kernel(name, flex.flex_attention, score_mod) for name, score_mod in SCORE_MODS.items()),
    make_flex_kernel("compiled_causal", torch.compile(flex.flex_attention, dynamic=False), SCORE_MODS["causal"]),
]
# fmt: on

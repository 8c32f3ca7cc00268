"""Layers and losses of transformers. Modules keep their initial parameters, as in a user's first check."""

import types

import torch
import torch.nn.functional as F
from real_kernels import Function, Input, Kernel, make_inputs
from transformers import activations
from transformers.loss import loss_for_object_detection as detection
from transformers.loss import loss_utils
from transformers.models.cohere import modeling_cohere as cohere
from transformers.models.convnextv2 import modeling_convnextv2 as convnext
from transformers.models.gemma2 import modeling_gemma2 as gemma
from transformers.models.llama import modeling_llama as llama
from transformers.models.mixtral import modeling_mixtral as mixtral
from transformers.models.qwen3_next import modeling_qwen3_next as qwen
from transformers.models.t5 import modeling_t5 as t5

HIDDEN, QUERIES, KEYS = (2, 24, 96), (2, 4, 24, 32), (2, 2, 24, 32)
ATTENTION = types.SimpleNamespace(num_key_value_groups=2, training=False, head_dim=32)


def make_layer(module: torch.nn.Module, *shapes: tuple[int, ...], reference: Function | None = None) -> Kernel:
    layer = type(module)
    targets = [getattr(layer, name) for name in ("forward", "_norm") if hasattr(layer, name)]
    return Kernel(f"transformers/{layer.__name__}", module.eval(), reference, make_inputs(*shapes), targets)


def make_causal_mask(q: torch.Tensor) -> torch.Tensor:
    return q.new_full((1, 1, 24, 24), torch.finfo(q.dtype).min).triu(1)


def compute_gelu(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x, approximate="tanh")


def compute_box_overlaps(corners: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    return detection.generalized_box_iou(*torch.cat([corners, corners + sizes], -1))


# fmt: off
KERNELS = [
    make_layer(llama.LlamaRMSNorm(96), HIDDEN),
    make_layer(gemma.Gemma2RMSNorm(96), HIDDEN),
    make_layer(t5.T5LayerNorm(96), HIDDEN),
    make_layer(cohere.CohereLayerNorm(96), HIDDEN),
    make_layer(qwen.Qwen3NextRMSNormGated(96), HIDDEN, HIDDEN),
    make_layer(convnext.ConvNextV2GRN(48), (2, 5, 7, 48)),
    make_layer(activations.NewGELUActivation(), HIDDEN, reference=compute_gelu),
    make_layer(activations.FastGELUActivation(), HIDDEN, reference=compute_gelu),
    make_layer(activations.LaplaceActivation(), HIDDEN),
    Kernel("transformers/llama_attention",
           lambda q, k, v: llama.eager_attention_forward(ATTENTION, q, k, v, make_causal_mask(q), 32**-0.5)[0],
           lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2),
           make_inputs(QUERIES, KEYS, KEYS), [llama.eager_attention_forward, llama.repeat_kv]),
    Kernel("transformers/gemma2_attention",
           lambda q, k, v: gemma.eager_attention_forward(ATTENTION, q, k, v, make_causal_mask(q), softcap=50.0)[0],
           None, make_inputs(QUERIES, KEYS, KEYS), [gemma.eager_attention_forward]),
    Kernel("transformers/cohere_rope", cohere.apply_rotary_pos_emb, None,
           [*make_inputs(QUERIES, KEYS), *[Input((2, 24, 32), (-1, 1))] * 2],
           [cohere.apply_rotary_pos_emb, cohere.rotate_half]),
    Kernel("transformers/t5_position_bucket", t5.T5Attention._relative_position_bucket, None,
           [Input((48, 48), (-512, 512), torch.int64)], [t5.T5Attention._relative_position_bucket], (torch.float32,)),
    Kernel("transformers/load_balancing_loss",
           lambda logits, mask: mixtral.load_balancing_loss_func((logits,), 8, 2, mask), None,
           [Input((48, 8), is_logits=True), Input((2, 24), (0, 2), torch.int64)], [mixtral.load_balancing_loss_func],
           (torch.float32,)),
    Kernel("transformers/causal_lm_loss", lambda logits, labels: loss_utils.ForCausalLMLoss(logits, labels, 96),
           lambda logits, labels: F.cross_entropy(logits[:, :-1].float().flatten(0, 1), labels[:, 1:].flatten()),
           [Input(HIDDEN, is_logits=True), Input((2, 24), (0, 96), torch.int64)],
           [loss_utils.ForCausalLMLoss, loss_utils.fixed_cross_entropy]),
    Kernel("transformers/focal_loss", lambda x, targets: detection.sigmoid_focal_loss(x, targets, 7), None,
           [Input((48, 100)), Input((48, 100), (0, 1))], [detection.sigmoid_focal_loss]),
    Kernel("transformers/dice_loss", lambda x, targets: detection.dice_loss(x, targets, 7), None,
           [Input((48, 100)), Input((48, 100), (0, 1))], [detection.dice_loss]),
    Kernel("transformers/generalized_box_iou", compute_box_overlaps, None,
           [Input((2, 40, 2), (0, 1)), Input((2, 40, 2), (0.01, 1))],
           [detection.generalized_box_iou, detection.box_iou, detection.box_area], (torch.float32,)),
]
# fmt: on

"""The operators of a floating-point block, each in the form that is fastest on its device."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from timm.layers.mlp import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

type Layer = Callable[[Tensor], Tensor]
"""From tokens to tokens, `[images, tokens, width]`. It may overwrite its input."""


def linear_layers(block: Block) -> tuple[Layer, Layer, Layer]:
    """Returns the block's qkv projection, output projection and MLP."""
    if not _is_bf16_on_cpu(block.attn.qkv.weight):
        return block.attn.qkv, block.attn.proj, block.mlp
    qkv, proj = (packed(x.weight, x.bias) for x in (block.attn.qkv, block.attn.proj))
    if not has_gelu_mlp(block):
        return qkv, proj, block.mlp
    fc1 = packed(block.mlp.fc1.weight, block.mlp.fc1.bias, "gelu")
    fc2 = packed(block.mlp.fc2.weight, block.mlp.fc2.bias)
    return qkv, proj, lambda x: fc2(fc1(x))


def layer_norm(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    """Normalises in the block's own float type, which may be narrower than the input's."""
    output: Tensor = norm(x.to(norm.weight.dtype))
    return output


def self_attention(qkv: Tensor, heads: int) -> Tensor:
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return attention(q, k, v)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attends from `[images, heads, tokens, head width]` each, to `[images, tokens, width]`."""
    if _is_bf16_on_cpu(q):  # Where torch's fused attention takes twice as long.
        scores = (q.contiguous() * q.shape[-1] ** -0.5) @ k.contiguous().mT
        if scores.requires_grad:
            weights = scores.softmax(-1)
        else:  # oneDNN's softmax has no gradient, but is the faster by more than its copies cost.
            weights = scores.to_mkldnn().softmax(-1).to_dense()
        attended: Tensor = weights @ v.contiguous()
    else:
        attended = F.scaled_dot_product_attention(q, k, v)
    return attended.transpose(1, 2).flatten(2)


def has_gelu_mlp(block: Block) -> bool:
    """Whether the MLP is two linear layers around an exact GELU, which oneDNN can fuse."""
    mlp = block.mlp
    return (
        type(mlp) is Mlp
        and type(mlp.act) is nn.GELU
        and mlp.act.approximate == "none"
        and isinstance(mlp.norm, nn.Identity)
    )


def _is_bf16_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.bfloat16


def packed(
    weight: Tensor, bias: Tensor | None, activation: str = "none", rows: int = 1024
) -> Layer:
    """A linear layer with its weight put in oneDNN's layout once, and not at every call."""
    return partial(
        torch.ops.mkldnn._linear_pointwise,
        W=torch.ops.mkldnn._reorder_linear_weight(weight, rows),
        B=bias,
        attr=activation,
        scalars=[],
        algorithm="none",
    )

"""A ViT pass whose patches see the prompt, so that training backpropagates through all of it."""

from collections.abc import Sequence

import numpy as np
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor

from coen.backbone.forward import embed
from coen.backbone.kernels import attention, layer_norm
from coen.data.images import Pixels


def second_pass(
    vit: VisionTransformer,
    pixels: Sequence[Pixels],
    inserted: Tensor | None = None,
    prefixes: Sequence[Tensor] = (),
) -> Tensor:
    """Returns the final normalised tokens in fp32: [CLS], and then the inserted ones.

    `inserted` is `[images, length, width]`. Each of `prefixes` holds one block's keys and values,
    `[images, 2, length, width]`, from the first block on.
    """
    x = embed(vit, torch.from_numpy(np.stack(pixels)).to(vit.cls_token.device)).float()
    wanted = 1
    if inserted is not None:
        x, wanted = torch.cat([x[:, :1], inserted, x[:, 1:]], 1), 1 + inserted.shape[1]
    for number, block in enumerate(vit.blocks):
        prefix = prefixes[number] if number < len(prefixes) else None
        x = _block(block, x, prefix, wanted if block is vit.blocks[-1] else x.shape[1])
    return layer_norm(vit.norm, x).float()


def _block(block: Block, x: Tensor, prefix: Tensor | None, wanted: int) -> Tensor:
    """Returns the outputs of the first `wanted` tokens."""
    q, k, v = block.attn.qkv(layer_norm(block.norm1, x)).chunk(3, -1)
    if prefix is not None:
        keys, values = prefix.to(q.dtype).unbind(1)
        k, v = torch.cat([keys, k], 1), torch.cat([values, v], 1)
    heads = block.attn.num_heads
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in (q[:, :wanted], k, v))
    x = x[:, :wanted] + block.ls1(block.attn.proj(attention(q, k, v)))
    output: Tensor = x + block.ls2(block.mlp(layer_norm(block.norm2, x)))
    return output

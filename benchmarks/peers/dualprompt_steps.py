"""DualPrompt's training steps in fp32, for their time alone."""

import time

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor

from benchmarks.peers.plain import decode, plain_vit

BATCH_SIZE = 24
EPOCHS = 5
PROMPTED_BLOCKS = 5
PROMPT_LENGTH = 5


def seconds_an_image(backbone: str, photos: list[bytes], steps: int = 2) -> float:
    """For all the epochs, scaled from the fastest of `steps` batches."""
    vit = plain_vit(backbone)
    prefixes = torch.rand(PROMPTED_BLOCKS, 2, PROMPT_LENGTH, vit.embed_dim, requires_grad=True)
    key, head = torch.rand(vit.embed_dim, requires_grad=True), torch.nn.Linear(vit.embed_dim, 10)
    optimiser = torch.optim.Adam([prefixes, key, *head.parameters()])
    seconds = []
    for step in range(steps):
        started = time.perf_counter()
        images = torch.stack([decode(x, vit) for x in photos[step * BATCH_SIZE :][:BATCH_SIZE]])
        query, x = vit(images), vit._pos_embed(vit.patch_embed(images))
        for block, prefix in zip(vit.blocks, prefixes, strict=False):
            x = _with_prefix(block, x, prefix)
        logits = head(vit.norm(vit.blocks[PROMPTED_BLOCKS:](x))[:, 0])
        loss = F.cross_entropy(logits, torch.arange(BATCH_SIZE) % 10)
        optimiser.zero_grad()
        (loss - F.cosine_similarity(query, key[None]).mean()).backward()
        optimiser.step()
        seconds.append(time.perf_counter() - started)
    return EPOCHS * min(seconds) / BATCH_SIZE


def _with_prefix(block: Block, x: Tensor, prefix: Tensor) -> Tensor:
    q, *rest = block.attn.qkv(block.norm1(x)).chunk(3, -1)
    k, v = (torch.cat([p.expand(len(x), -1, -1), t], 1) for p, t in zip(prefix, rest, strict=True))
    q, k, v = (t.unflatten(-1, (block.attn.num_heads, -1)).transpose(1, 2) for t in (q, k, v))
    x = x + block.attn.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
    output: Tensor = x + block.mlp(block.norm2(x))
    return output

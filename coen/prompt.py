"""Read-only prompts: a copy of [CLS] goes through the later blocks alone, steered by a prompt.

A prompt is one fp32 tensor, `[blocks, 2 * length + 2, width]`. For each block its rows are the
prefix keys, the prefix values, an offset to the state and an offset to the attention query.
Patch tokens never see it, so a prompt costs one token and the backbone pass serves all prompts.
"""

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from coen.tokens import Tokens

STATE_OFFSET_SCALE = 0.3


class Reader(nn.Module):
    """The one-token path through a frozen ViT's prompted blocks."""

    def __init__(self, vit: VisionTransformer, first_prompted: int) -> None:
        super().__init__()
        self.blocks: list[Block] = list(vit.blocks)[first_prompted:]
        self.norm = vit.norm
        self.width = vit.embed_dim

    def fresh_prompt(self, length: int, generator: torch.Generator) -> Tensor:
        prefixes = torch.rand(len(self.blocks), 2 * length, self.width, generator=generator) - 0.5
        return F.pad(prefixes, (0, 0, 0, 2))

    def forward(self, tokens: Tokens, prompts: Tensor) -> Tensor:
        """Features `[images, slots, width]` under `prompts`, `[images or 1, slots, *prompt]`."""
        return self._finish(tokens.state, tokens.patches, prompts)

    def features(self, tokens: Tokens, prompt: Tensor) -> Tensor:
        """Every image's feature under one prompt: `[images, width]`."""
        return self.forward(tokens, prompt[None, None])[:, 0]

    def query(self, state: Tensor, patches: Tensor) -> Tensor:
        """The plain ViT's output, from the [CLS] state and patches entering its last block."""
        return self._finish(state, (patches,), torch.zeros(1, 1, 1, 2, self.width))[:, 0]

    def _finish(self, state: Tensor, patches: tuple[Tensor, ...], prompts: Tensor) -> Tensor:
        """Takes [CLS] through the last `len(patches)` blocks and the final norm."""
        slots = prompts.shape[1]
        # A lone row gets a kernel that rounds differently, and no answer may depend on its batch.
        state = state.float()[:, None].expand(-1, 2 if len(state) == slots == 1 else slots, -1)
        per_block = prompts.to(state.device).unbind(2)
        for block, x, prompt in zip(self.blocks[-len(patches) :], patches, per_block, strict=True):
            state = _read(block, state + STATE_OFFSET_SCALE * prompt[:, :, -2], x, prompt)
        weight, bias = self.norm.weight.float(), self.norm.bias.float()
        return F.layer_norm(state[:, :slots], (self.width,), weight, bias, self.norm.eps)


def _read(block: Block, state: Tensor, patches: Tensor, prompt: Tensor) -> Tensor:
    """One block for the fp32 side tokens `[images, slots, width]`."""
    attended = _attend(block, block.norm1(state.to(patches.dtype)), patches, prompt)
    state = state + block.ls1(block.attn.proj(attended.to(patches.dtype)))
    output: Tensor = state + block.ls2(block.mlp(block.norm2(state.to(patches.dtype))))
    return output


def _attend(block: Block, token: Tensor, patches: Tensor, prompt: Tensor) -> Tensor:
    """Attention of each side token over its prefixes, itself and the patches.

    The key and value projections are folded into the one query, so patches are never projected:
    q·(W_k x + b_k) = (q W_k)·x + q·b_k, and Σ a (W_v x + b_v) = W_v (Σ a x) + (Σ a) b_v.
    Axes: i images, s slots, h heads, d a head's width, w the full width.
    """
    heads, slots, dtype = block.attn.num_heads, token.shape[1], token.dtype
    w_q, w_k, w_v = block.attn.qkv.weight.chunk(3)
    b_q, b_k, b_v = block.attn.qkv.bias.chunk(3)
    w_k, w_v, b_k, b_v = (t.unflatten(0, (heads, -1)) for t in (w_k, w_v, b_k, b_v))
    length = prompt.shape[2] // 2 - 1
    prefixes = prompt.unflatten(-1, (heads, -1)).transpose(2, 3)
    keys, values = prefixes[..., :length, :], prefixes[..., length : 2 * length, :]

    q = (F.linear(token, w_q, b_q) + prompt[:, :, -1]).unflatten(-1, (heads, -1)) * block.attn.scale
    folded = torch.einsum("ishd,hdw->ishw", q.to(dtype), w_k).contiguous()
    to_prefixes = (q[..., None, :] * keys).sum(-1)
    to_itself = (folded * token[:, :, None]).sum(-1, keepdim=True, dtype=torch.float32)
    to_patches = torch.bmm(folded.flatten(1, 2), patches.mT).unflatten(1, (slots, heads))
    to_tokens = torch.cat([to_itself, to_patches], -1) + (q * b_k).sum(-1, keepdim=True)

    weights = torch.cat([to_prefixes, to_tokens], -1).softmax(-1)
    on_prefixes, on_itself, on_patches = weights.split([length, 1, patches.shape[1]], -1)
    mixed = (on_patches.to(dtype).flatten(1, 2) @ patches).unflatten(1, (slots, heads))
    mixed = mixed + on_itself.to(dtype) * token[:, :, None]
    attended: Tensor = (
        torch.einsum("ishw,hdw->ishd", mixed, w_v)
        + (1 - on_prefixes.sum(-1, keepdim=True)) * b_v
        + (on_prefixes[..., None] * values).sum(-2)
    )
    return attended.flatten(2)

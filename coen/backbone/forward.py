"""The forward pass, from pixels to a prompted feature.

`Trunk` runs the frozen ViT once, unprompted, in stages between which an image can leave.
`PromptEncoder` then takes a copy of [CLS] through the later blocks alone, steered by a prompt.
Patch tokens never see a prompt, so a prompt costs one token, and one backbone pass serves all
prompts. The engine only swaps in faster blocks.

A prompt is one fp32 tensor, `[blocks, 2 * length + 2, width]`. For each block its rows are the
prefix keys, the prefix values, an offset to the state and an offset to the attention query.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from coen.backbone.kernels import Layer, layer_norm, linear_layers, self_attention
from coen.backbone.tokens import GoesOn, Tokens

STATE_OFFSET_SCALE = 0.3
ROWS_AT_ONCE = 4
"""Rows left over get kernels that round differently, and no answer may depend on its batch."""

type Stage = Callable[[Tensor], tuple[Tensor, ...]]
"""A run of blocks. Its input and each of its outputs have a row for each image."""


def exit_depths(vit: VisionTransformer) -> list[int]:
    """Returns after how many blocks an image can leave. The prompted blocks follow the last."""
    return sorted({max(1, len(vit.blocks) // share) for share in (6, 3, 2)})


def embed(vit: VisionTransformer, pixels: Tensor) -> Tensor:
    """Turns uint8 `[images, size, size, 3]` into the tokens that enter the first block."""
    images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    config = vit.pretrained_cfg
    for channel, mean, std in zip(images.unbind(1), config["mean"], config["std"], strict=True):
        channel.sub_(255 * mean).div_(255 * std)
    patches = vit.patch_embed(images.to(vit.cls_token.dtype))
    tokens: Tensor = vit.norm_pre(vit._pos_embed(patches))
    return tokens


def summarise(x: Tensor) -> Tensor:
    """Returns what an early exit reads: each channel's mean over the patches, plus its spread."""
    patches = F.layer_norm(x[:, 1:], x.shape[-1:])
    mean = patches.mean(1)
    spread = (patches - mean[:, None]).square_().mean(1).sqrt_()
    return mean + spread - spread.mean(1, keepdim=True)


class FloatBlock:
    """One transformer block in floating point."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._qkv, self._proj, self._mlp = linear_layers(block)

    def __call__(self, x: Tensor) -> Tensor:
        block = self._block
        attended = self_attention(self._qkv(layer_norm(block.norm1, x)), block.attn.num_heads)
        x = x + block.ls1(self._proj(attended))
        output: Tensor = x + block.ls2(self._mlp(layer_norm(block.norm2, x)))
        return output


class Trunk:
    """The unprompted ViT pass, which is nearly all of the compute."""

    def __init__(self, vit: VisionTransformer, faster: Mapping[int, Layer] | None = None) -> None:
        """`faster` replaces blocks, by number."""
        self._vit, self._depths = vit, exit_depths(vit)
        # Of the last block only [CLS]'s output is needed, which the prompt encoder computes.
        self._blocks = [
            (faster or {}).get(n) or FloatBlock(x) for n, x in enumerate(vit.blocks[:-1])
        ]
        self.stages: list[Stage] = [partial(self._early, *x) for x in pairwise([0, *self._depths])]
        self.stages.append(self._late)

    @torch.no_grad()
    def _early(self, start: int, stop: int, x: Tensor) -> tuple[Tensor, ...]:
        """Returns the tokens for the next stage, and their summary. The first takes pixels."""
        x = x if start else embed(self._vit, x)
        for block in self._blocks[start:stop]:
            x = block(x)
        return x, summarise(x)

    @torch.no_grad()
    def _late(self, x: Tensor) -> tuple[Tensor, ...]:
        """Returns [CLS] before the first prompted block and the last, and each one's patches."""
        state, patches = x[:, 0].clone(), []
        for index in range(self._depths[-1], len(self._vit.blocks)):
            patches.append(layer_norm(self._vit.blocks[index].norm1, x[:, 1:]))
            if index < len(self._blocks):
                x = self._blocks[index](x)
        return state, x[:, 0].clone(), *patches


def encode(
    stages: Sequence[Stage], prompt_encoder: PromptEncoder, x: Tensor, goes_on: GoesOn | None = None
) -> Tokens | None:
    """Runs the trunk's stages on pixels. Returns the tokens of the images that go on to the end."""
    summaries: list[Tensor] = []
    for number, stage in enumerate(stages[:-1]):
        x, summary = stage(x)
        summaries.append(summary)
        if goes_on and len(rows := goes_on(number, summary)) < len(x):
            if not len(rows):
                return None
            x, *summaries = (own[rows.to(x.device)] for own in (x, *summaries))
    state, last_state, *patches = stages[-1](x)
    query = prompt_encoder.query(last_state, patches[-1])
    return Tokens(query, torch.stack(summaries, 1), state, tuple(patches))


class PromptEncoder(nn.Module):
    """Takes [CLS] alone through the prompted blocks, attending to the trunk's patch tokens."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.blocks: list[Block] = list(vit.blocks)[exit_depths(vit)[-1] :]
        self.norm = vit.norm
        self.width = vit.embed_dim

    def fresh_prompt(self, length: int, generator: torch.Generator) -> Tensor:
        prefixes = torch.rand(len(self.blocks), 2 * length, self.width, generator=generator) - 0.5
        return F.pad(prefixes, (0, 0, 0, 2))

    def forward(self, tokens: Tokens, prompts: Tensor) -> Tensor:
        """Features `[images, slots, width]` under `prompts`, `[images or 1, slots, *prompt]`."""
        return self._finish(tokens.state, tokens.patches, prompts)

    def features(self, tokens: Tokens, prompt: Tensor) -> Tensor:
        """Returns every image's feature under one prompt: `[images, width]`."""
        return self.forward(tokens, prompt[None, None])[:, 0]

    def query(self, state: Tensor, patches: Tensor) -> Tensor:
        """Returns the plain ViT's output, from [CLS] and the patches entering its last block."""
        return self._finish(state, (patches,), torch.zeros(1, 1, 1, 2, self.width))[:, 0]

    def _finish(self, state: Tensor, patches: tuple[Tensor, ...], prompts: Tensor) -> Tensor:
        """Takes [CLS] through the last `len(patches)` blocks and the final norm."""
        images, slots = state.shape[0], prompts.shape[1]
        if not torch.compiler.is_exporting() and images * slots % ROWS_AT_ONCE:
            rows = torch.arange(images + -images % (ROWS_AT_ONCE // math.gcd(ROWS_AT_ONCE, slots)))
            rows %= images
            own = prompts[rows] if len(prompts) > 1 else prompts
            return self._finish(state[rows], tuple(x[rows] for x in patches), own)[:images]
        state = state.float()[:, None].expand(-1, slots, -1)
        per_block = prompts.to(state.device).unbind(2)
        for block, x, prompt in zip(self.blocks[-len(patches) :], patches, per_block, strict=True):
            state = _side_block(block, state + STATE_OFFSET_SCALE * prompt[:, :, -2], x, prompt)
        weight, bias = self.norm.weight.float(), self.norm.bias.float()
        return F.layer_norm(state, (self.width,), weight, bias, self.norm.eps)


def _side_block(block: Block, state: Tensor, patches: Tensor, prompt: Tensor) -> Tensor:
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

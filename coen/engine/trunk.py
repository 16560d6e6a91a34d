"""The unprompted ViT pass, which is nearly all of the compute."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from coen.engine.blocks import Step, normed


class Trace(NamedTuple):
    """What the one-token path needs of a pass."""

    state: Tensor
    """[CLS] as it enters the first prompted block."""
    last_state: Tensor
    """[CLS] as it enters the last block."""
    patches: tuple[Tensor, ...]
    """The normalised patch tokens of each prompted block."""

    @staticmethod
    def join(parts: Sequence["Trace"], images: int | None = None) -> "Trace":
        """A copy, cut to the first `images`."""
        columns = zip(*((x.state, x.last_state, *x.patches) for x in parts), strict=True)
        state, last_state, *patches = (torch.cat(column)[:images] for column in columns)
        return Trace(state, last_state, tuple(patches))


class Trunk:
    """`steps` stand for every block but the last, whose patch outputs nothing reads."""

    def __init__(self, vit: VisionTransformer, steps: Sequence[Step], first_prompted: int) -> None:
        self._vit, self._steps, self._first_prompted = vit, steps, first_prompted

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Trace:
        x = embed(self._vit, pixels)
        states, patches = [], []
        for index, block in enumerate(self._vit.blocks):
            if index >= self._first_prompted:
                states.append(x[:, 0].clone())
                patches.append(normed(block.norm1, x[:, 1:]))
            if index < len(self._steps):
                x = self._steps[index](x)
        return Trace(states[0], states[-1], tuple(patches))


def embed(vit: VisionTransformer, pixels: Tensor) -> Tensor:
    """From uint8 `[images, size, size, 3]` to the tokens that enter the first block."""
    images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    config = vit.pretrained_cfg
    for channel, mean, std in zip(images.unbind(1), config["mean"], config["std"], strict=True):
        channel.sub_(255 * mean).div_(255 * std)
    patches = vit.patch_embed(images.to(vit.cls_token.dtype))
    tokens: Tensor = vit.norm_pre(vit._pos_embed(patches))
    return tokens

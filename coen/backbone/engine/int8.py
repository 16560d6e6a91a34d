"""A ViT block whose four matrix products are in int8, on oneDNN.

No scale depends on the batch: after a LayerNorm they are fixed, and elsewhere each token has its
own. The residual stream stays in fp32, and attention in floating point.
"""

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from coen.backbone.engine.device import has_vnni
from coen.backbone.kernels import Layer, has_gelu_mlp, self_attention

FIRST_QUANTISED = 2
"""The blocks before it magnify rounding, most of all on dark and featureless images. In the
second block, nearly all of that is in the MLP's first layer."""
SMOOTHING = 0.6
"""How much of a channel's range moves from the activations into the weights, as in SmoothQuant."""
HEADROOM = 1.2
"""Beyond the calibrated range, since clipping an outlier token costs far more than rounding."""
GELU_ZERO = 16
"""The byte that stands for zero after GELU, which is never below -0.17."""


def supports(vit: VisionTransformer) -> bool:
    return all(
        has_gelu_mlp(block)
        and isinstance(block.norm1, nn.LayerNorm)
        and block.attn.proj.bias is not None
        for block in vit.blocks
    )


def quantise(vit: VisionTransformer, ranges: Tensor, dtype: torch.dtype) -> dict[int, Layer]:
    """Returns int8 blocks by number. `ranges` is `[blocks, 2 norms, (low, high), width]`."""
    numbers = range(FIRST_QUANTISED, len(vit.blocks) - 1)
    blocks: dict[int, Layer] = {n: _Int8Block(vit.blocks[n], ranges[n], dtype) for n in numbers}
    if not has_vnni():
        # With AVX2 alone, the blocks in fp32 are most of an early exit's time.
        n = FIRST_QUANTISED - 1
        blocks[n] = _Int8Block(vit.blocks[n], ranges[n], dtype, float_fc1=True)
    return blocks


class _Int8Block:
    def __init__(
        self, block: Block, ranges: Tensor, dtype: torch.dtype, float_fc1: bool = False
    ) -> None:
        self._heads = block.attn.num_heads
        self._qkv = _StaticLinear(block.norm1, block.attn.qkv, ranges[0], dtype)
        self._proj = _DynamicLinear(block.attn.proj, block.ls1, zero=128)
        self._fc1: Layer = (
            nn.Sequential(block.norm2, block.mlp.fc1, block.mlp.act)
            if float_fc1
            else _StaticLinear(block.norm2, block.mlp.fc1, ranges[1], torch.float32, "gelu")
        )
        self._fc2 = _DynamicLinear(block.mlp.fc2, block.ls2, zero=GELU_ZERO)

    def __call__(self, x: Tensor) -> Tensor:
        self._proj.add_to(x, self_attention(self._qkv(x), self._heads).float())
        self._fc2.add_to(x, self._fc1(x))
        return x


class _Int8Linear:
    """A weight in int8, with a scale for each output, that multiplies unsigned bytes."""

    def __init__(self, weight: Tensor) -> None:
        largest = weight.abs().amax(1)
        if not has_vnni():
            # AVX2 adds the products of two neighbours in 16 bits, which must not overflow.
            largest = largest.maximum(weight.unflatten(1, (-1, 2)).sum(-1).abs().amax(1))
        self._scales = largest.clamp(min=1e-12) / 127
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        rounded = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.rounded_sums = rounded.sum(1, dtype=torch.int32) * self._scales

    def __call__(
        self, levels: Tensor, bias: Tensor, dtype: torch.dtype, activation: str = "none"
    ) -> Tensor:
        """Multiplies `levels`, which are in [0, 256) and are rounded down to bytes."""
        # torch vectorises these two casts, and not the direct one.
        data = levels.to(torch.int16).to(torch.uint8)
        weight = (self._packed, self._scales, self._zeros, bias)
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            data, 1.0, 0, *weight, 1.0, 0, dtype, activation, [], "none"
        )
        return output


class _StaticLinear:
    """A LayerNorm and a linear layer. The norm's own gain and offset do the quantising."""

    def __init__(
        self,
        norm: nn.LayerNorm,
        linear: nn.Linear,
        ranges: Tensor,
        dtype: torch.dtype,
        activation: str = "none",
    ) -> None:
        # Sums are in fp64: in fp32 they vary with alignment and threads, and so would the answers.
        low, high = ranges
        weight = linear.weight.double()
        centre, reach = (low + high) / 2, ((high - low) / 2).clamp(min=1e-5)
        step = reach**SMOOTHING / weight.norm(dim=0).float().clamp(min=1e-5) ** (1 - SMOOTHING)
        step *= HEADROOM * (reach / step).max() / 127
        self._gain, self._offset = norm.weight / step, (norm.bias - centre) / step + 128.5
        self._eps, self._dtype, self._activation = norm.eps, dtype, activation
        self._linear = _Int8Linear(linear.weight * step)
        self._bias = (
            linear.bias + (weight @ centre.double()).float() - 128 * self._linear.rounded_sums
        )

    def __call__(self, x: Tensor) -> Tensor:
        levels = F.layer_norm(x, x.shape[-1:], self._gain, self._offset, self._eps).clamp_(0, 255)
        return self._linear(levels, self._bias, self._dtype, self._activation)


class _DynamicLinear:
    """A linear layer and its LayerScale, for inputs in which a few tokens dwarf the rest.

    Zero has a byte of its own. Most inputs are near it, and their errors would else add up.
    """

    def __init__(self, linear: nn.Linear, layer_scale: nn.Module, zero: int) -> None:
        self._zero = zero
        self._linear = _Int8Linear(layer_scale(linear.weight.T.clone()).T.contiguous())
        self._less_zero = -zero * self._linear.rounded_sums
        self._bias = layer_scale(linear.bias.clone())

    def add_to(self, x: Tensor, inputs: Tensor) -> None:
        """Overwrites `inputs`."""
        above, below = inputs.amax(-1, True) / (255 - self._zero), inputs.amin(-1, True)
        step = torch.maximum(above, below / -self._zero).clamp_(min=1e-12)
        levels = inputs.mul_(step.reciprocal()).add_(self._zero + 0.5)
        x.addcmul_(self._linear(levels, self._less_zero, torch.float32), step).add_(self._bias)

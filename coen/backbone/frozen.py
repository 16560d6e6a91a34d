"""Linear layers for prompt training, whose products have few rows and whose weights are frozen."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from coen.backbone.forward import PromptEncoder
from coen.backbone.kernels import Layer, packed


def for_training(prompt_encoder: PromptEncoder, rows: int) -> PromptEncoder:
    """Returns an encoder that is faster on an x86 CPU, for two more copies of most weights.

    torch's own product lays the weight out anew at each call, which outweighs a few rows' work.
    """
    if not (prompt_encoder.norm.weight.is_cpu and torch.cpu.get_capabilities().get("avx2")):
        return prompt_encoder
    replaced: dict[int, object] = {}
    for block in prompt_encoder.blocks:
        replaced |= {id(weight): weight for weight in block.parameters()}
        for layer in (block.attn.proj, *block.mlp.children()):
            if type(layer) is nn.Linear:
                replaced[id(layer)] = _FrozenLinear(layer, rows)
    return copy.deepcopy(prompt_encoder, replaced)


class _FrozenLinear(nn.Module):
    def __init__(self, linear: nn.Linear, rows: int) -> None:
        super().__init__()
        self._layer = packed(linear.weight, linear.bias, rows=rows)
        self._transposed = packed(linear.weight.T.contiguous(), None, rows=rows)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = _Product.apply(x, self._layer, self._transposed)
        return output


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Layer, transposed: Layer) -> Tensor:
        context.transposed = transposed
        return layer(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient), None, None

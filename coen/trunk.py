"""The unprompted ViT pass, which is nearly all of the compute."""

import copy

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


class Trunk(nn.Module):
    """Runs every block but the last, whose patch outputs nothing reads."""

    mean: Tensor
    std: Tensor

    def __init__(self, vit: VisionTransformer, first_prompted: int) -> None:
        super().__init__()
        weight = next(vit.parameters())
        self.dtype = weight.dtype
        self.first_prompted = first_prompted
        on_cpu_in_bf16 = weight.is_cpu and weight.dtype == torch.bfloat16
        self.vit = _tuned_for_cpu(vit) if on_cpu_in_bf16 else vit
        # On the CPU, torch's fused attention takes twice as long in bf16 as two matrix products.
        self.attend = _attention_by_products if on_cpu_in_bf16 else F.scaled_dot_product_attention
        for name in ("mean", "std"):
            per_channel = torch.tensor(vit.pretrained_cfg[name], device=weight.device)
            self.register_buffer(name, 255 * per_channel)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        """From uint8 `[images, size, size, 3]` to what the one-token path needs.

        That is the [CLS] states entering the first prompted block and the last block, and the
        normalised patch tokens of each prompted block.
        """
        images = ((pixels - self.mean) / self.std).to(self.dtype).permute(0, 3, 1, 2)
        x = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(images)))
        states, patches = [], []
        for index, block in enumerate(self.vit.blocks):
            normed = block.norm1(x)
            if index >= self.first_prompted:
                states.append(x[:, 0].clone())
                patches.append(normed[:, 1:].contiguous())
            if index < len(self.vit.blocks) - 1:
                x = x + block.ls1(self._attention(block, normed))
                x = x + block.ls2(block.mlp(block.norm2(x)))
        return states[0], states[-1], tuple(patches)

    def _attention(self, block: Block, x: Tensor) -> Tensor:
        qkv = block.attn.qkv(x).unflatten(-1, (3, block.attn.num_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        projected: Tensor = block.attn.proj(self.attend(q, k, v).transpose(1, 2).flatten(2))
        return projected


def _attention_by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scale: float = q.shape[-1] ** -0.5
    return ((q.contiguous() * scale) @ k.contiguous().mT).softmax(-1) @ v.contiguous()


class _PackedLinear(nn.Module):
    """A linear layer whose weight is put in oneDNN's layout once, and not at every call."""

    def __init__(self, linear: nn.Linear, activation: str = "none") -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 1024)
        self.bias = linear.bias
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise(
            x, self.packed, self.bias, self.activation, [], "none"
        )
        return output


def _tuned_for_cpu(vit: VisionTransformer) -> VisionTransformer:
    # A copy, because prompt training needs gradients through the plain layers.
    vit = copy.deepcopy(vit, {id(parameter): parameter for parameter in vit.parameters()})
    for block in vit.blocks[:-1]:
        if type(block.mlp.act) is nn.GELU and block.mlp.act.approximate == "none":
            block.mlp.fc1, block.mlp.act = _PackedLinear(block.mlp.fc1, "gelu"), nn.Identity()
        for layer in (block.attn, block.mlp):
            for name, child in list(layer.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(layer, name, _PackedLinear(child))
    return vit

"""Checking our forward pass against timm's, which any release can change for any model."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torchvision.transforms.functional import normalize

from coen.backbone.forward import PromptEncoder, Trunk, encode
from coen.errors import InvalidInputError

TOLERANCE = 1e-3
"""Of the difference's length, against the feature's. Rounding in fp32 gives far less."""


@torch.no_grad()
def check_against_timm(name: str, vit: VisionTransformer) -> None:
    """Takes the ViT in fp32 on the CPU, and refuses it if our query of one image is not timm's."""
    generator, config = torch.Generator().manual_seed(0), vit.pretrained_cfg
    pixels = torch.randint(256, (1, *vit.patch_embed.img_size, 3), generator=generator).byte()
    expected = vit(normalize(pixels.permute(0, 3, 1, 2) / 255, config["mean"], config["std"]))
    if not expected.isfinite().all():
        raise InvalidInputError(f"{name!r} gives no numbers with these weights. Check their file.")
    refusal = InvalidInputError(
        f"CoEn's pass through {name!r} differs from timm's own, so its answers would be wrong. "
        "Use another backbone, such as vit_small_patch16_224.augreg_in21k_ft_in1k."
    )
    try:
        tokens = encode(Trunk(vit).stages, PromptEncoder(vit), pixels)
        if not (tokens and (tokens.query - expected).norm() <= TOLERANCE * expected.norm()):
            raise refusal
    except (AttributeError, RuntimeError) as error:  # A layer is missing, or of another shape.
        raise refusal from error

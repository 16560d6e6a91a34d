"""timm's own ViT and its input, which every peer uses."""

import io

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torchvision.transforms.functional import to_tensor

from coen.backbone.weights import fetch_weights, load_vit
from coen.data.images import Pixels


def plain_vit(backbone: str) -> VisionTransformer:
    return load_vit(backbone, fetch_weights(backbone))


def resized(data: bytes, vit: VisionTransformer) -> Pixels:
    size = vit.patch_embed.img_size
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", size)
    return np.array(image.convert("RGB").resize(size))


def decode(data: bytes, vit: VisionTransformer) -> torch.Tensor:
    normalised: torch.Tensor = to_tensor(resized(data, vit)).mul_(2).sub_(1)
    return normalised

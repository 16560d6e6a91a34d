"""The activation ranges that int8 needs, measured once for each backbone on built-in images."""

import os
from contextlib import ExitStack, suppress

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from filelock import FileLock
from huggingface_hub import cached_assets_path
from PIL import Image
from safetensors import SafetensorError
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from coen.backbone.engine import int8
from coen.backbone.engine.device import has_vnni
from coen.backbone.forward import embed

_SCHEME = "int8-1"
"""Names the cache. Change it with the images or with the quantisation."""
_VIEWS = ((427, 224), (427, 32), (280, 224), (200, 64), (120, 224), (64, 224), (300, 16))
"""The side of a square crop, and the resolution that it is reduced to."""
_CHECK_VIEWS = ((350, 224), (160, 48), (90, 224))


def calibrate(vit: VisionTransformer, weights_sha256: str) -> tuple[Tensor, float]:
    """Returns the ranges for `int8.quantise`, and how far the query then drifts on other views."""
    with ExitStack() as stack:
        path = None
        # A home that cannot be written, as in some containers, costs only time.
        with suppress(OSError, SafetensorError):
            name = (
                f"{weights_sha256}-{vit.patch_embed.img_size[0]}-{'vnni' if has_vnni() else 'avx2'}"
            )
            path = cached_assets_path("coen", _SCHEME) / f"{name}.safetensors"
            # Replicas that start together must agree to the last bit, so one measures for all.
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            kept = safetensors.torch.load(path.read_bytes())
            return kept["ranges"], float(kept["drift"])
        ranges = _ranges(vit)
        drift = _drift(vit, ranges)
        with suppress(OSError):
            if path:
                with path.with_suffix(".part").open("wb") as file:
                    file.write(safetensors.torch.save({"ranges": ranges, "drift": drift}))
                    file.flush()
                    os.fsync(file.fileno())
                path.with_suffix(".part").replace(path)
        return ranges, float(drift)


def _ranges(vit: VisionTransformer) -> Tensor:
    found = []

    def note(_norm: object, _inputs: object, output: Tensor) -> None:
        found.append(torch.stack([output.amin((0, 1)), output.amax((0, 1))]))

    with ExitStack() as hooks:
        for block in vit.blocks:
            for norm in (block.norm1, block.norm2):
                hooks.enter_context(norm.register_forward_hook(note))
        vit.blocks[:-1](_tokens(vit, _photos(_VIEWS) + _drawings()))
    return torch.stack(found).view(-1, 2, *found[0].shape)


def _drift(vit: VisionTransformer, ranges: Tensor) -> Tensor:
    x = _tokens(vit, _photos(_CHECK_VIEWS))
    exact, quantised = vit.norm(vit.blocks(x))[:, 0], int8.quantise(vit, ranges, torch.float32)
    for number, block in enumerate(vit.blocks):
        x = quantised.get(number, block)(x)
    drift: Tensor = 1 - F.cosine_similarity(vit.norm(x)[:, 0], exact).mean()
    return drift


def _tokens(vit: VisionTransformer, images: list[Image.Image]) -> Tensor:
    pixels = [np.array(image.convert("RGB").resize(vit.patch_embed.img_size)) for image in images]
    return embed(vit, torch.from_numpy(np.stack(pixels)))


def _photos(views: tuple[tuple[int, int], ...]) -> list[Image.Image]:
    """Views of the two photographs that ship in scikit-learn."""
    from sklearn.datasets import load_sample_images  # Slow to import, and seldom needed.

    random, found = np.random.default_rng(0), []
    for photo in load_sample_images().images:
        for side, resolution in views:
            top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
            crop = Image.fromarray(photo[top : top + side, left : left + side])
            found.append(crop.resize((resolution, resolution)))
    return found


def _drawings() -> list[Image.Image]:
    """Returns images with what photographs lack: noise, hard edges and blank areas."""
    random = np.random.default_rng(0)
    noise = random.integers(256, size=(224, 224, 3), dtype=np.uint8)
    marks = np.kron(random.random((28, 28)) < 0.1, np.ones((8, 8))).astype(np.uint8) * 255
    blanks = [Image.new("RGB", (1, 1), colour) for colour in ("white", "black", "olive")]
    return [Image.fromarray(pixels) for pixels in (noise, marks, 255 - marks)] + blanks

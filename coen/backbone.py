"""The frozen ViT that all models, versions and prompts share."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import torch

from coen import images
from coen.defaults import DEFAULT_BACKBONE, Precision
from coen.device import choose_device
from coen.engine import Engine
from coen.images import Pixels
from coen.prompt import Reader
from coen.store.records import BackboneRecord
from coen.tokens import Tokens
from coen.weights import fetch_weights, hash_weights, load_vit


class Backbone:
    """A timm ViT by name, with weights from the Hugging Face hub or a local safetensors file."""

    def __init__(
        self,
        name: str = DEFAULT_BACKBONE,
        *,
        weights: str | PathLike[str] | None = None,
        device: str = "auto",
        precision: Precision = "auto",
    ) -> None:
        self.device = choose_device(device)
        vit = load_vit(name, Path(weights) if weights else fetch_weights(name))
        self.record = BackboneRecord(
            name=name,
            weights_sha256=hash_weights(vit),
            preprocessing=images.PREPROCESSING,
            size=vit.patch_embed.img_size[0],
            mean=vit.pretrained_cfg["mean"],
            std=vit.pretrained_cfg["std"],
        )
        first_prompted = len(vit.blocks) // 2
        engine = Engine(vit, self.record.weights_sha256, first_prompted, self.device, precision)
        self.engine, self.batch_size, self._run = engine.name, engine.batch_size, engine.run
        self.vit, self.reader = vit, Reader(vit, first_prompted)

    def decode(self, data: bytes) -> Pixels:
        return images.decode(data, self.record.size)

    @torch.no_grad()
    def encode(self, pixels: Sequence[Pixels]) -> Tokens:
        """The one backbone pass."""
        state, last_state, patches = self._run(pixels)
        return Tokens(self.reader.query(last_state, patches[-1]), state, patches)

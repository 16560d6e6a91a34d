"""The frozen ViT that all models, versions and prompts share."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from coen import images
from coen.defaults import DEFAULT_BACKBONE
from coen.device import choose_device, choose_dtype
from coen.images import Pixels
from coen.prompt import Reader
from coen.store.records import BackboneRecord
from coen.tokens import Tokens
from coen.trunk import Trunk
from coen.weights import fetch_weights, hash_weights, load_vit


class Backbone:
    """A timm ViT by name, with weights from the Hugging Face hub or a local safetensors file."""

    def __init__(
        self,
        name: str = DEFAULT_BACKBONE,
        *,
        weights: str | PathLike[str] | None = None,
        device: str = "auto",
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device = choose_device(device)
        self.dtype = dtype or choose_dtype(self.device)
        self.engine = f"torch-{str(self.dtype).removeprefix('torch.')}"
        # Larger batches gain nothing on a CPU, and only make their first image wait.
        self.batch_size = 8 if self.device.type == "cpu" else 64

        vit = load_vit(name, Path(weights) if weights else fetch_weights(name))
        self.record = BackboneRecord(
            name=name,
            weights_sha256=hash_weights(vit),
            preprocessing=images.PREPROCESSING,
            size=vit.patch_embed.img_size[0],
            mean=vit.pretrained_cfg["mean"],
            std=vit.pretrained_cfg["std"],
        )
        vit.to(self.device, self.dtype)
        first_prompted = len(vit.blocks) // 2
        self._trunk = Trunk(vit, first_prompted)
        self.reader = Reader(vit, first_prompted)

    def decode(self, data: bytes) -> Pixels:
        return images.decode(data, self.record.size)

    @torch.no_grad()
    def encode(self, pixels: Sequence[Pixels]) -> Tokens:
        """The one backbone pass."""
        state, last_state, patches = self._trunk(torch.from_numpy(np.stack(pixels)).to(self.device))
        return Tokens(self.reader.query(last_state, patches[-1]), state, patches)

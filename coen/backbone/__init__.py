"""The frozen ViT that all models, versions and prompts share."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import torch

from coen.backbone.engine import Engine, check_precision
from coen.backbone.engine.device import choose_device
from coen.backbone.forward import PromptEncoder
from coen.backbone.tokens import Tokens
from coen.backbone.weights import check_weights, fetch_weights, hash_weights, load_vit
from coen.data import images
from coen.data.images import Pixels
from coen.data.loader import DecodedBatch, decode_batches
from coen.data.preprocessing import PREPROCESSING, Steps
from coen.defaults import DEFAULT_BACKBONE, Precision
from coen.store.records import BackboneRecord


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
            preprocessing=PREPROCESSING,
            size=vit.patch_embed.img_size[0],
            mean=vit.pretrained_cfg["mean"],
            std=vit.pretrained_cfg["std"],
        )
        first_prompted = len(vit.blocks) // 2
        engine = Engine(vit, self.record.weights_sha256, first_prompted, self.device, precision)
        self.engine, self.batch_size, self._run = engine.name, engine.batch_size, engine.run
        self.vit, self.prompt_encoder = vit, PromptEncoder(vit, first_prompted)

    def with_preprocessing(self, name: str) -> Self:
        """Returns a backbone that shares this one's weights, and decodes in the named way."""
        other = copy.copy(self)
        other.record = self.record.model_copy(update={"preprocessing": name})
        return other

    def decode(self, data: bytes) -> Pixels:
        return images.decode(data, self.record.size, Steps(self.record.preprocessing))

    def decode_batches[Item](
        self, files: Iterable[tuple[Item, bytes]]
    ) -> Iterator[DecodedBatch[Item]]:
        """Decodes files ahead of the caller, in batches that suit `encode`."""
        return decode_batches(files, self.record.size, self.batch_size, self.record.preprocessing)

    @torch.no_grad()
    def encode(self, pixels: Sequence[Pixels]) -> Tokens:
        """Runs the ViT on a batch of images."""
        state, last_state, patches = self._run(pixels)
        return Tokens(self.prompt_encoder.query(last_state, patches[-1]), state, patches)


def check_backbone(name: str, weights: Path, device: torch.device, precision: Precision) -> None:
    """Raises what `Backbone` would raise for these arguments, without loading the weights."""
    check_precision(check_weights(name, weights), device, precision)

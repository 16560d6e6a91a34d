"""The frozen ViT that all models, versions and prompts share."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import torch

from coen.backbone.engine import Engine, check_precision
from coen.backbone.engine.device import choose_device
from coen.backbone.forward import PromptEncoder, encode
from coen.backbone.self_test import check_against_timm
from coen.backbone.tokens import GoesOn, Tokens
from coen.backbone.weights import check_size, check_weights, fetch_weights, load_resized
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
        image_size: int | None = None,
        device: str = "auto",
        precision: Precision = "auto",
    ) -> None:
        """`image_size` is the side that images are resized to, by default the ViT's own."""
        self.device = choose_device(device)
        self.weights = (Path(weights) if weights else fetch_weights(name)).absolute()
        vit, weights_sha256 = load_resized(name, self.weights, image_size)
        check_against_timm(name, vit)
        self.record = BackboneRecord(
            name=name,
            weights_sha256=weights_sha256,
            preprocessing=PREPROCESSING,
            size=vit.patch_embed.img_size[0],
            mean=vit.pretrained_cfg["mean"],
            std=vit.pretrained_cfg["std"],
        )
        self._engine = engine = Engine(vit, weights_sha256, self.device, precision)
        self.engine, self.batch_size = engine.name, engine.batch_size
        self.vit, self.prompt_encoder = vit, PromptEncoder(vit)

    def with_preprocessing(self, name: str) -> Self:
        """Returns a backbone that shares this one's weights, and decodes in the named way."""
        other = copy.copy(self)
        other.record = self.record.model_copy(update={"preprocessing": name})
        return other

    def decode(self, data: bytes) -> Pixels:
        return images.decode(data, self.record.size, Steps(self.record.preprocessing))

    def decode_batches[Item](
        self, files: Iterable[tuple[Item, bytes]], bulk: bool = False
    ) -> Iterator[DecodedBatch[Item]]:
        """Decodes files ahead of the caller, in batches for `encode`: larger ones for `bulk`."""
        size = self._engine.bulk_size if bulk else self.batch_size
        return decode_batches(files, self.record.size, size, self.record.preprocessing)

    def encode(self, pixels: Sequence[Pixels]) -> Tokens:
        """Runs the whole ViT on a batch of images."""
        tokens = self.encode_remaining(pixels, None)
        assert tokens is not None
        return tokens

    @torch.no_grad()
    def encode_remaining(self, pixels: Sequence[Pixels], goes_on: GoesOn | None) -> Tokens | None:
        """Asks at each early exit which images go on, and returns the tokens of those that did."""
        uploaded = self._engine.upload(pixels)
        return encode(self._engine.stages, self.prompt_encoder, uploaded, goes_on)


def check_backbone(
    name: str, weights: Path, image_size: int | None, device: torch.device, precision: Precision
) -> None:
    """Refuses the arguments of `Backbone` as far as it can without loading the weights."""
    check_size(vit := check_weights(name, weights), image_size)
    check_precision(vit, device, precision)

"""The best that a two-pass prompt method could do as a library. Its prompts are left out."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched

import numpy as np
import torch

from benchmarks.peers.plain import plain_vit, resized
from coen.data.images import Pixels
from coen.data.loader import prefetched


class CompiledPasses:
    """On a GPU, in bf16 under `torch.compile`. Pixels go up as bytes, and nothing waits for it."""

    batch = 128

    def __init__(self, backbone: str) -> None:
        self._vit = plain_vit(backbone).to("cuda", torch.bfloat16)
        self._pass = torch.compile(
            lambda pixels: self._vit(pixels.permute(0, 3, 1, 2).bfloat16() / 127.5 - 1),
            mode="reduce-overhead",
        )

    def classify(self, photos: list[bytes]) -> None:
        self._run(prefetched(partial(resized, vit=self._vit), photos, self.batch))

    def from_pixels(self, pixels: list[Pixels]) -> None:
        self._run(batched(pixels, self.batch, strict=False))

    @torch.inference_mode()
    def _run(self, batches: Iterable[Sequence[Pixels]]) -> None:
        for images in batches:
            pinned = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=True)
            np.stack(images, out=pinned.numpy())
            inputs = pinned.to("cuda", non_blocking=True)
            for _ in range(2):
                self._pass(inputs)
        torch.cuda.synchronize()

"""The best that a two-pass prompt method could do as a library. Its prompts are left out."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched

import numpy as np
import torch

from benchmarks.peers.plain import decode, plain_vit, resized
from coen.data.images import Pixels
from coen.data.loader import prefetched

Classify = Callable[[list[bytes]], object]


def on_openvino(backbone: str, photos: list[bytes], batch: int = 4) -> Classify:
    """int8 by NNCF, calibrated on `photos`, with as many streams as OpenVINO finds best."""
    os.environ.update(CI="true", NNCF_CI="1")  # These turn off the two packages' telemetry.
    import nncf
    import openvino

    vit = plain_vit(backbone)
    samples = [torch.stack([decode(photo, vit)] * batch) for photo in photos[:16]]
    shape = list(samples[0].shape)
    model = openvino.convert_model(torch.export.export(vit, (samples[0],)), input=shape)
    dataset = nncf.Dataset(samples)
    model = nncf.quantize(model, dataset, model_type=nncf.ModelType.TRANSFORMER, subset_size=16)
    compiled = openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue = openvino.AsyncInferQueue(compiled)

    def classify(photos: list[bytes]) -> None:
        for images in prefetched(partial(decode, vit=vit), photos, batch):
            for _ in range(2):
                queue.start_async(torch.stack(images).numpy())
        queue.wait_all()

    return classify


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

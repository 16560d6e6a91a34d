"""The best that a two-pass prompt method could do as a library. Its prompts are left out."""

import os
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.peers.plain import decode, plain_vit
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


def on_a_gpu(backbone: str, batch: int = 64) -> Classify:
    """bf16, under `torch.compile`."""
    vit = plain_vit(backbone).to("cuda", torch.bfloat16)
    compiled = torch.compile(vit, mode="max-autotune")

    @torch.inference_mode()
    def classify(photos: list[bytes]) -> None:
        for images in prefetched(partial(decode, vit=vit), photos, batch):
            inputs = torch.stack(images).pin_memory().to("cuda", non_blocking=True).bfloat16()
            for _ in range(2):
                compiled(inputs)
        torch.cuda.synchronize()

    return classify

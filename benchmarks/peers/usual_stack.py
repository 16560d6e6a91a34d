"""The baseline: a prompt method as usually served, two fp32 eager ViT passes behind Ray Serve.

It gets what costs nothing to set up: batching, every core, and decoding off the event loop. The
second pass carries no prompt, which makes it a little cheaper than a real one.
"""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
import typer
from starlette.requests import Request

from benchmarks.peers.plain import decode
from coen.backbone.weights import fetch_weights, load_vit
from coen.defaults import DEFAULT_BACKBONE
from coen_serving.launch.local_ray import local_ray
from coen_serving.telemetry.logs import logging_config


class TwoPasses:
    def __init__(self, backbone: str, weights: Path, threads: int) -> None:
        from ray import serve

        self._vit = load_vit(backbone, weights)
        self._head = torch.nn.Linear(self._vit.embed_dim, 20)
        self._compute = ThreadPoolExecutor(1, initializer=partial(torch.set_num_threads, threads))

        @serve.batch(max_batch_size=8, batch_wait_timeout_s=0.01)
        async def predict(images: list[torch.Tensor]) -> list[int]:
            return await asyncio.wrap_future(self._compute.submit(self._forward, images))

        self._predict = predict

    async def __call__(self, request: Request) -> dict[str, int]:
        image = await asyncio.to_thread(decode, await request.body(), self._vit)
        return {"label": await self._predict(image)}

    @torch.inference_mode()
    def _forward(self, images: list[torch.Tensor]) -> list[int]:
        batch = torch.stack(images)
        self._vit(batch)  # The query, which would pick the prompt.
        return list(self._head(self._vit(batch)).argmax(-1).tolist())


def main(port: int = 8001, backbone: str = DEFAULT_BACKBONE) -> None:
    weights = fetch_weights(backbone)
    with suppress(KeyboardInterrupt), local_ray("127.0.0.1", port, {}):
        from ray import serve

        deployment = serve.deployment(TwoPasses, max_ongoing_requests=64)
        application = deployment.bind(backbone, weights, torch.get_num_threads())
        serve.run(application, logging_config=logging_config(False))
        print(f"Serving at port {port}", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    typer.run(main)

"""From uploaded bytes to predictions, in batches that requests share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import torch
from ray import serve

from coen.errors import BusyError, InvalidInputError, UnavailableError
from coen.inference import Prediction, Request, allowed_labels, predict
from coen_client import wire
from coen_serving.inference.version_cache import LoadedVersion, VersionCache
from coen_serving.telemetry.metrics import Metrics
from coen_serving.workspace import Workspace

MAX_CLASSIFY_REQUESTS = 256
"""For each replica. Serve admits more, so that rollback and health never wait behind these."""

type Read = Callable[[], bytes]


class Batcher:
    def __init__(
        self, workspace: Workspace, threads: int, metrics: Metrics, shares_cores: bool
    ) -> None:
        """`shares_cores` says that the learner runs on the same ones."""
        self._threads = threads
        self._shares_cores = shares_cores
        self._queue = workspace.queue
        self._backbone = backbone = workspace.backbone
        self._metrics = metrics
        self._requests = self._images = 0
        self._decoders = ThreadPoolExecutor(max(2, threads))
        # Few threads, since each thread that calls torch gets its own team of OpenMP threads.
        self._whole, self._halves = ThreadPoolExecutor(1), ThreadPoolExecutor(2)
        self._at_once = 2 if backbone.device.type == "cpu" and threads % 2 == 0 else 1
        blank = np.zeros((backbone.record.size, backbone.record.size, 3), np.uint8)
        self._whole.submit(_on_threads, threads, partial(backbone.encode, [blank])).result()
        self.versions = VersionCache(workspace)

        # No wait: a lone request goes at once, and batches form while the last one computes.
        @serve.batch(
            max_batch_size=backbone.batch_size // self._at_once,
            max_concurrent_batches=self._at_once,
            batch_wait_timeout_s=0,
        )
        async def enqueue(requests: list[Request]) -> list[Prediction]:
            metrics.batch_size.observe(len(requests))
            return await asyncio.wrap_future(self._start(requests))

        self._enqueue: Callable[[Request], Awaitable[Prediction]] = enqueue

    def _start(self, requests: list[Request]) -> Future[list[Prediction]]:
        work = partial(predict, self._backbone, requests)
        # Under load, receiving requests keeps taking a core, for which a batch on all would wait.
        if self._at_once == 2 and self._images >= self._backbone.batch_size:
            return self._halves.submit(_on_threads, self._threads // 2, work)
        return self._whole.submit(lambda: _on_threads(self._threads_for(len(requests)), work))

    def _threads_for(self, images: int) -> int:
        # With no core idle, Linux wakes a team's threads on the same one, where they wait for each
        # other at every operator. Whatever the learner's priority, half as many are then faster.
        with suppress(OSError, UnavailableError):
            if images == 1 and self._shares_cores and self._queue.has_tasks():
                return max(1, self._threads // 2)
        return self._threads

    @contextmanager
    def _admission(self, images: int) -> Iterator[None]:
        """Counts a request as under way, or refuses it. Its body is whole by now."""
        if self._requests >= MAX_CLASSIFY_REQUESTS:
            raise BusyError("The server is busy. Try again shortly.")
        self._requests, self._images = self._requests + 1, self._images + images
        try:
            with self._metrics.queue.track_inprogress():
                yield
        finally:
            self._requests, self._images = self._requests - 1, self._images - images

    async def classify(
        self,
        model: str,
        images: Sequence[Read],
        top_k: int,
        version: int | None,
        labels: list[str] | None = None,
    ) -> wire.Classification:
        with self._admission(len(images)):
            loaded = await self.versions.resolve(model, version)
            return await self._classify(model, loaded, images, top_k, labels)

    async def _classify(
        self,
        model: str,
        loaded: LoadedVersion,
        images: Sequence[Read],
        top_k: int,
        labels: list[str] | None,
    ) -> wire.Classification:
        tag, _, predictor, backbone, acceptance, stale = loaded
        allowed = allowed_labels(predictor, labels)
        # Two batches at a time keep the backbone fed, and let other requests in between.
        window = asyncio.Semaphore(2 * self._backbone.batch_size)

        async def one(read: Read) -> wire.Prediction | wire.Error:
            async with window:
                decoding = self._decoders.submit(lambda: backbone.decode(read()))
                try:
                    pixels = await asyncio.wrap_future(decoding)
                except InvalidInputError as error:
                    return wire.Error(error=str(error))  # It never enters a batch to fail it.
                request = Request(pixels, predictor, top_k, allowed, acceptance)
                prediction = await self._enqueue(request)
            self._metrics.images.labels(model, str(prediction.unknown).lower()).inc()
            return wire.Prediction.model_validate(prediction, from_attributes=True)

        results = await asyncio.gather(*map(one, images))
        notice = acceptance.notice if acceptance else None
        return wire.Classification(version=tag.version, results=results, stale=stale, notice=notice)


def _on_threads[Result](threads: int, work: Callable[[], Result]) -> Result:
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    return work()

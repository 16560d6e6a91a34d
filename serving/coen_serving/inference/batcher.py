"""From uploaded bytes to predictions, in batches that requests share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
        self._requests = 0
        self._decoders = ThreadPoolExecutor(max(2, threads))
        # One thread, since each thread that calls torch gets its own team of OpenMP threads.
        self._compute = ThreadPoolExecutor(1, initializer=partial(torch.set_num_threads, threads))
        size = backbone.record.size
        self._compute.submit(backbone.encode, [np.zeros((size, size, 3), np.uint8)]).result()
        self.versions = VersionCache(workspace)

        # No wait: a lone request goes at once, and batches form while the last one computes.
        @serve.batch(max_batch_size=backbone.batch_size, batch_wait_timeout_s=0)
        async def enqueue(requests: list[Request]) -> list[Prediction]:
            metrics.batch_size.observe(len(requests))
            return await asyncio.wrap_future(self._compute.submit(self._predict, requests))

        self._enqueue: Callable[[Request], Awaitable[Prediction]] = enqueue

    def _predict(self, requests: list[Request]) -> list[Prediction]:
        # With no core idle, Linux wakes a team's threads on the same one, where they wait for each
        # other at every operator. Whatever the learner's priority, half as many are then faster.
        threads = self._threads
        with suppress(OSError, UnavailableError):
            if len(requests) == 1 and self._shares_cores and self._queue.has_tasks():
                threads = max(1, threads // 2)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return predict(self._backbone, requests)

    @contextmanager
    def _admission(self) -> Iterator[None]:
        """Counts a request as under way, or refuses it. Its body is whole by now."""
        if self._requests >= MAX_CLASSIFY_REQUESTS:
            raise BusyError("The server is busy. Try again shortly.")
        self._requests += 1
        try:
            with self._metrics.queue.track_inprogress():
                yield
        finally:
            self._requests -= 1

    async def classify(
        self,
        model: str,
        images: Sequence[Read],
        top_k: int,
        version: int | None,
        labels: list[str] | None = None,
    ) -> wire.Classification:
        with self._admission():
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

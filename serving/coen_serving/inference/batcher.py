"""Running the images of many requests through the backbone in shared batches."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import torch
from ray import serve

from coen.errors import BusyError, UnavailableError
from coen.inference import Answer, Request, answer_all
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

        # No wait: a lone request goes at once, and batches form while the last one computes.
        @serve.batch(
            max_batch_size=backbone.batch_size // self._at_once,
            max_concurrent_batches=self._at_once,
            batch_wait_timeout_s=0,
        )
        async def enqueue(images: list[list[Request]]) -> list[list[Answer]]:
            metrics.batch_size.observe(len(images))
            answers = iter(await asyncio.wrap_future(self._start(images)))
            return [[next(answers) for _ in requests] for requests in images]

        self.answer: Callable[[list[Request]], Awaitable[list[Answer]]] = enqueue
        """Takes the requests for one image, which share its backbone pass."""

    async def prepare[Result](self, work: Callable[[], Result]) -> Result:
        """Does the work on one image that needs no backbone, such as decoding it."""
        return await asyncio.wrap_future(self._decoders.submit(work))

    def _start(self, images: list[list[Request]]) -> Future[list[Answer]]:
        work = partial(answer_all, self._backbone, [x for requests in images for x in requests])
        # Under load, receiving requests keeps taking a core, for which a batch on all would wait.
        if self._at_once == 2 and self._images >= self._backbone.batch_size:
            return self._halves.submit(_on_threads, self._threads // 2, work)
        return self._whole.submit(lambda: _on_threads(self._threads_for(len(images)), work))

    def _threads_for(self, images: int) -> int:
        # With no core idle, Linux wakes a team's threads on the same one, where they wait for each
        # other at every operator. Whatever the learner's priority, half as many are then faster.
        with suppress(OSError, UnavailableError):
            if images == 1 and self._shares_cores and self._queue.has_tasks():
                return max(1, self._threads // 2)
        return self._threads

    @contextmanager
    def admission(self, images: int) -> Iterator[None]:
        """Counts a request as under way, or refuses it. Its body is whole by now."""
        if self._requests >= MAX_CLASSIFY_REQUESTS:
            raise BusyError("The server is busy. Try again shortly.")
        self._requests, self._images = self._requests + 1, self._images + images
        try:
            with self._metrics.queue.track_inprogress():
                yield
        finally:
            self._requests, self._images = self._requests - 1, self._images - images


def _on_threads[Result](threads: int, work: Callable[[], Result]) -> Result:
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    return work()

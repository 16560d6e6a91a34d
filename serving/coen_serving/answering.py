"""From uploaded bytes to predictions, in batches that requests share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from ray import serve

from coen.answers import Prediction, Question, answer
from coen.errors import DamagedStoreError, InvalidInputError
from coen.recipes.base import Classifier
from coen_serving.config import Workspace

Read = Callable[[], bytes]


class Answerer:
    def __init__(self, workspace: Workspace, threads: int) -> None:
        self._workspace = workspace
        self._backbone = backbone = workspace.backbone
        self._last_active: dict[str, tuple[int, Classifier]] = {}
        self._decoders = ThreadPoolExecutor(max(2, threads))
        # One thread, since each thread that calls torch gets its own team of OpenMP threads.
        self._compute = ThreadPoolExecutor(1, initializer=partial(torch.set_num_threads, threads))
        size = backbone.record.size
        self._compute.submit(backbone.encode, [np.zeros((size, size, 3), np.uint8)]).result()

        # No wait: a lone request goes at once, and batches form while the last one computes.
        @serve.batch(max_batch_size=backbone.batch_size, batch_wait_timeout_s=0)
        async def ask(questions: list[Question]) -> list[Prediction]:
            return await asyncio.wrap_future(self._compute.submit(answer, backbone, questions))

        self._ask: Callable[[Question], Awaitable[Prediction]] = ask

    async def resolve(self, model: str, version: int | None) -> tuple[int, Classifier, bool]:
        """The version that a request is to use throughout, and whether it may be stale.

        Each request reads the pointer, so none that starts after a swap can get the old version.
        """
        try:
            loaded = await asyncio.to_thread(self._workspace.model(model).load, version)
        except (DamagedStoreError, OSError):
            if version is None and model in self._last_active:
                return *self._last_active[model], True
            raise
        if version is None:
            self._last_active[model] = loaded
        return *loaded, False

    async def classify(
        self, images: Sequence[Read], classifier: Classifier, top_k: int
    ) -> list[Prediction | InvalidInputError]:
        # Two batches at a time keep the backbone fed, and let other requests in between.
        window = asyncio.Semaphore(2 * self._backbone.batch_size)

        async def one(read: Read) -> Prediction | InvalidInputError:
            async with window:
                decoding = self._decoders.submit(lambda: self._backbone.decode(read()))
                try:
                    pixels = await asyncio.wrap_future(decoding)
                except InvalidInputError as error:
                    return error  # It never enters a batch, so it cannot fail one.
                return await self._ask(Question(pixels, classifier, top_k))

        return await asyncio.gather(*map(one, images))

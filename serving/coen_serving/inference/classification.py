"""Answering a classify request: choosing its versions, and recording what came of it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor

from coen.data.images import Pixels
from coen.data.labels import normalised
from coen.errors import InvalidInputError
from coen.inference import Answer, Prediction, Request, allowed_labels, image_id
from coen.review.entries import candidate_of
from coen.store.traffic import Counts
from coen.store.versions import Versions
from coen_client import wire
from coen_serving.inference.batcher import Batcher, Read
from coen_serving.inference.recorder import Recorder
from coen_serving.inference.trial import Trial
from coen_serving.inference.version_cache import LoadedVersion, VersionCache
from coen_serving.telemetry.metrics import Metrics
from coen_serving.workspace import Workspace


@dataclass(frozen=True)
class Options:
    top_k: int = 1
    version: int | None = None
    labels: list[str] | None = None
    neighbours: int = 0
    review: bool = True
    continued: bool = False
    """`version` is not the caller's choice: it answered the first part of the same call."""


class _Choice(NamedTuple):
    answering: LoadedVersion
    trial: Trial | None = None
    """If the request counts as its traffic."""
    other: LoadedVersion | None = None
    """Of the live and the tried version, the one whose answers are only compared."""


class Answerer:
    def __init__(self, workspace: Workspace, batcher: Batcher, metrics: Metrics) -> None:
        self._workspace, self._batcher, self._metrics = workspace, batcher, metrics
        self.versions, self.recorder = VersionCache(workspace), Recorder(workspace)

    async def classify(
        self, model: str, images: Sequence[Read], options: Options
    ) -> wire.Classification:
        with self._batcher.admission(len(images)):
            own, trial, other = await self._choose(model, options)
            asked = [(x, allowed_labels(x.predictor, options.labels)) for x in (own, other) if x]
            requests_of = partial(_requests, options, asked)
            explained = await self._explaining(model, own, options.neighbours)
            version, counts = own.tag.version, Counts()
            # Two batches at a time keep the backbone fed, and let other requests in between.
            window = asyncio.Semaphore(2 * self._workspace.backbone.batch_size)

            async def one(read: Read) -> wire.Prediction | wire.Error:
                async with window:
                    try:
                        requests = await self._batcher.prepare(lambda: requests_of(read()))
                    except InvalidInputError as error:
                        return wire.Error(error=str(error))  # It never enters a batch to fail it.
                    answer, *compared = await self._batcher.answer(requests)
                    prediction = answer.prediction
                    if explained:
                        prediction = await self._batcher.prepare(partial(explained, answer))
                self._metrics.images.labels(model, str(prediction.unknown).lower()).inc()
                counts.images[version] += 1
                if trial and other:
                    labels = {
                        version: prediction.label,
                        other.tag.version: compared[0].prediction.label,
                    }
                    counts.pairs[trial.pair(labels)] += 1
                is_wanted = options.review and own.owner.review_queue
                if is_wanted and (candidate := candidate_of(version, requests[0], answer)):
                    self.recorder.offer(model, candidate)
                return wire.Prediction.model_validate(prediction, from_attributes=True)

            results = await asyncio.gather(*map(one, images))
        if trial:
            counts.requests[version] += 1
            self.recorder.count(model, trial.split.id, counts)
        notice = own.acceptance.notice if own.acceptance else None
        return wire.Classification(version=version, results=results, stale=own.stale, notice=notice)

    async def _choose(self, model: str, options: Options) -> _Choice:
        asked = await self.versions.resolve(model, options.version)
        if not asked.owner.traffic or (options.version and not options.continued):
            return _Choice(asked)
        live = await self.versions.resolve(model, None) if options.version else asked
        if not (trial := live.trial):
            return _Choice(asked)
        tried = trial.loaded._replace(stale=live.stale)
        # A request that names a label which only one of them has is not split.
        wanted = set(map(normalised, options.labels or ()))
        if wanted and not all(wanted <= set(x.predictor.labels) for x in (live, tried)):
            return _Choice(asked, trial)
        if asked.tag.version == tried.tag.version or (not options.version and trial.takes_a_turn()):
            return _Choice(tried, trial, live)
        is_shadowed = trial.split.shadow and asked.tag.version == live.tag.version
        return _Choice(asked, trial, tried if is_shadowed else None)

    async def _explaining(
        self, model: str, loaded: LoadedVersion, neighbours: int
    ) -> Callable[[Answer], Prediction] | None:
        if not neighbours:
            return None
        versions, runtime = Versions(self._workspace.storage, model), self._workspace.runtime
        return await asyncio.to_thread(runtime.with_neighbours, versions, loaded.tag, neighbours)


def _requests(
    options: Options, versions: Sequence[tuple[LoadedVersion, Tensor | None]], file: bytes
) -> list[Request]:
    """Returns one for each version. Those with the same preprocessing share their pixels."""
    pixels: dict[str, Pixels] = {}
    requests, key = [], image_id(file)
    for (_, _, predictor, backbone, acceptance, *_), allowed in versions:
        if (name := backbone.record.preprocessing) not in pixels:
            pixels[name] = backbone.decode(file)
        top_k, needs_query = options.top_k, bool(options.neighbours)
        requests.append(
            Request(pixels[name], predictor, top_k, allowed, acceptance, key, needs_query)
        )
    return requests

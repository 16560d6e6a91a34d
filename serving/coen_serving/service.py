"""What a classifier replica does for each route, in the API's types."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import IO, Any

from fastapi import HTTPException
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from coen.dataset import open_dataset
from coen.errors import InvalidInputError
from coen.model import Model
from coen.store.versions import model_names
from coen_client import wire
from coen_serving.answering import Answerer, Read
from coen_serving.config import Config, Workspace
from coen_serving.journal import TaskRecord

MAX_CLASSIFY_REQUESTS = 256
"""For each replica. Serve admits more, so that rollback and health never wait behind these."""


class Service:
    def __init__(self, config: Config, learner: DeploymentHandle[Any]) -> None:
        self._workspace = Workspace(config)
        self._answerer = Answerer(self._workspace, max(1, config.cores // config.replicas))
        self._learner = learner
        # Apart from asyncio's own threads, so that large uploads cannot hold up a rollback.
        self._intake = ThreadPoolExecutor(2)
        self._classifying = 0

    def health(self) -> wire.Health:
        backbone = self._workspace.backbone
        return wire.Health(
            device=str(backbone.device), engine=backbone.engine, backbone=backbone.record.name
        )

    def models(self) -> wire.Models:
        names = model_names(self._workspace.storage)
        return wire.Models(models=[n for n in names if self._workspace.model(n).store.numbers()])

    @contextmanager
    def admission(self) -> Iterator[None]:
        if self._classifying >= MAX_CLASSIFY_REQUESTS:
            raise HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "1"})
        self._classifying += 1
        try:
            yield
        finally:
            self._classifying -= 1

    async def classify(
        self, model: str, images: Sequence[Read], top_k: int, version: int | None
    ) -> wire.Classification:
        version, classifier, stale = await self._answerer.resolve(model, version)
        results = [
            wire.Error(error=str(result))
            if isinstance(result, InvalidInputError)
            else wire.Prediction.model_validate(result, from_attributes=True)
            for result in await self._answerer.classify(images, classifier, top_k)
        ]
        return wire.Classification(version=version, results=results, stale=stale)

    async def submit(
        self, name: str, recipe: str | None, body: AbstractAsyncContextManager[IO[bytes]]
    ) -> wire.Task:
        model = self._workspace.model(name)

        async def accept() -> TaskRecord:
            async with body as upload:
                recording = self._intake.submit(self._record, model, recipe, upload)
                task = await asyncio.wrap_future(recording)
            # A learner that is restarting finds the task in the journal, or gets this call late.
            with suppress(RayError, RayServeException, TimeoutError):
                await asyncio.wait_for(
                    asyncio.shield(self._learner.enqueue.remote(name, task.id)), 5
                )
            return task

        # A client that hangs up must not leave a recorded task that the learner never hears of.
        return self._describe(await asyncio.shield(accept()))

    def task(self, model: str, task_id: str) -> wire.Task:
        return self._describe(self._workspace.journal.get(model, task_id))

    async def cancel(self, model: str, task_id: str) -> wire.Task:
        return self._describe(await self._learner.cancel.remote(model, task_id))

    def versions(self, name: str) -> wire.Versions:
        model = self._workspace.model(name)
        # The pointer first, so that the list always holds the version it names.
        active, history = model.store.active().version, model.versions()
        listed = [wire.Version.model_validate(m, from_attributes=True) for m in history]
        return wire.Versions(active=active, versions=listed)

    def rollback(self, model: str, version: int | None) -> wire.Active:
        return wire.Active(active=self._workspace.model(model).rollback(version))

    def _record(self, model: Model, recipe: str | None, upload: IO[bytes]) -> TaskRecord:
        with open_dataset(upload, "train") as dataset:
            model.check_task(dataset, recipe, model.store.active_manifest())
            dataset.check_has_an_image()
        upload.seek(0)
        return self._workspace.journal.add(model.store.model, recipe, len(dataset.labelled), upload)

    def _describe(self, task: TaskRecord) -> wire.Task:
        store = self._workspace.model(task.model).store
        report = store.manifest(store.tag(task.version)).report if task.version else None
        return wire.Task.model_validate({**dict(task), "report": report}, from_attributes=True)

"""What one classifier replica holds, for its routes to use."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from prometheus_client import Metric
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from coen.background import Attempts
from coen.jobs.spec import JobSpec
from coen.store.owner import read_owner
from coen.store.versions import Versions
from coen_client import wire
from coen_serving.config import Config
from coen_serving.http.keys import Keyring
from coen_serving.inference.batcher import Batcher, Read
from coen_serving.inference.classification import Answerer, Options
from coen_serving.learning import intake
from coen_serving.replica import assigned_threads, open_workspace
from coen_serving.tasks.queue import TaskRecord
from coen_serving.telemetry.metrics import Metrics

PEER_SECONDS = 5
LEARNER_SECONDS = 30


class Service:
    def __init__(self, config: Config, learner: DeploymentHandle[Any]) -> None:
        self.workspace = open_workspace(config)
        self.keyring = Keyring(self.workspace.storage)
        self.metrics = Metrics()
        threads = config.classifier_threads or assigned_threads()
        self.batcher = Batcher(self.workspace, threads, self.metrics, config.sole_server)
        self.answerer = Answerer(self.workspace, self.batcher, self.metrics)
        self.metrics.degraded.set_function(lambda: bool(self.problem))
        # Apart from the routes' own threads, so that large uploads cannot hold up a rollback.
        self.uploading = ThreadPoolExecutor(4)
        # One at a time, since a dry run decodes every image on the cores that classify.
        self.previewing = ThreadPoolExecutor(1)
        # Likewise, since a conversion to ONNX takes gigabytes.
        self.converting = ThreadPoolExecutor(1)
        self._learner = learner
        self._replica = serve.get_replica_context()
        self._peers: DeploymentHandle[Any] | None = None
        self._waking: asyncio.Task[None] | None = None
        self._learner_problem: str | None = None
        self._asking = Attempts("Asking the learner", self._ask_learner)
        self._asking.repeat(partial(time.sleep, PEER_SECONDS))

    @property
    def problem(self) -> str | None:
        """What any of the background loops fails at."""
        keys = self.keyring.reading.problem
        if self.keyring.is_outdated:
            keys = keys or "Rereading the keys takes too long."
        problems = (
            self.answerer.versions.problem,
            self.answerer.recorder.attempts.problem,
            keys,
            self._asking.problem or self._learner_problem,
        )
        return " ".join(filter(None, problems)) or None

    async def classify(
        self, model: str, images: Sequence[Read], options: Options
    ) -> wire.Classification:
        is_outdated = self.keyring.is_outdated
        answer = await self.answerer.classify(model, images, options)
        answer.stale |= is_outdated
        return answer

    async def submit(
        self, model: str, spec: JobSpec, upload: intake.Upload, actor: str | None
    ) -> TaskRecord:
        accepting = self.uploading.submit(intake.accept, self.workspace, model, spec, upload, actor)
        task = await asyncio.wrap_future(accepting)
        if not self._waking or self._waking.done():
            self._waking = asyncio.create_task(self._wake_learner())
        return task

    def own_metrics(self) -> list[Metric]:
        return self.metrics.snapshot(self._replica.replica_id.unique_id)

    async def all_metrics(self) -> list[Metric]:
        """Gathers the metrics of every replica that answers in time."""
        answers = await self._broadcast("metrics")
        return [family for answer in answers if isinstance(answer, list) for family in answer]

    async def save_records(self, model: str) -> None:
        """Has every replica that answers in time save its review candidates and traffic counts."""
        owner = await asyncio.to_thread(read_owner, Versions(self.workspace.storage, model))
        if owner.review_queue or owner.traffic:
            await self._broadcast("save_records", model)

    async def _broadcast(self, method: str, *arguments: object) -> list[Any]:
        self._peers = self._peers or serve.get_deployment_handle(
            self._replica.deployment, self._replica.app_name
        )
        answers: list[Any] = await self._peers.broadcast(method, *arguments).results_async(
            timeout_s=PEER_SECONDS, return_exceptions=True
        )
        return answers

    def _ask_learner(self) -> None:
        asking: Any = self._learner.problem.remote()
        try:
            self._learner_problem = asking.result(timeout_s=LEARNER_SECONDS)
        except TimeoutError:
            asking.cancel()
            raise

    async def _wake_learner(self) -> None:
        # Only for speed: a learner that misses this finds the task in the store.
        with suppress(RayError, RayServeException):
            await self._learner.wake.remote()

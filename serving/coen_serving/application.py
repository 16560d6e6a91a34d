"""The Ray Serve application: a Classifier that is also the HTTP ingress, and a Learner."""

import asyncio
from typing import Any

from fastapi import FastAPI
from prometheus_client import Metric
from ray import serve
from ray.serve.handle import DeploymentHandle

from coen.backbone.engine.device import check_device
from coen_serving.config import Config
from coen_serving.http.app import build_app
from coen_serving.http.service import Service
from coen_serving.inference.batcher import MAX_CLASSIFY_REQUESTS
from coen_serving.learning.learner import Learner

NAME = "coen"
Options = dict[str, Any]


class Classifier:
    """Holds the backbone in the ingress itself, so that a classification takes no second hop."""

    def __init__(self, config: Config, learner: DeploymentHandle[Any]) -> None:
        self._service = Service(config, learner)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._service)

    async def check_health(self) -> None:
        check_device(self._service.workspace.backbone.device)

    async def metrics(self) -> list[Metric]:
        return self._service.own_metrics()

    async def save_records(self, model: str) -> None:
        await asyncio.to_thread(self._service.answerer.recorder.save, model)

    async def __del__(self) -> None:
        """Serve calls this at shutdown, once the last request has been answered."""
        if hasattr(self, "_service"):
            await asyncio.to_thread(self._service.answerer.recorder.attempts.run_once)


def build(config: Config) -> serve.Application:
    """Builds the application for a Serve config, whose `deployments` set resources and scaling."""
    return build_with(config, {}, {})


def build_with(config: Config, classifier: Options, learner: Options) -> serve.Application:
    shared: Options = {
        "max_ongoing_requests": 16 * MAX_CLASSIFY_REQUESTS,
        "graceful_shutdown_wait_loop_s": 0.2,
        "graceful_shutdown_timeout_s": 10,
    }
    learning = serve.deployment(Learner, **shared, **learner).bind(config)
    classifying = serve.deployment(serve.ingress()(Classifier), **shared, **classifier)
    application: serve.Application = classifying.bind(config, learning)
    return application

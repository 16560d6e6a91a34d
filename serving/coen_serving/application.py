"""The Ray Serve application: a Classifier that is also the HTTP ingress, and a Learner."""

import os
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from coen_serving import KEY_VARIABLE
from coen_serving.config import Config
from coen_serving.learner import Learner
from coen_serving.routes import build_app
from coen_serving.service import MAX_CLASSIFY_REQUESTS, Service


class Classifier:
    """Holds the backbone in the ingress itself, so that a classification takes no second hop."""

    def __init__(self, config: Config, learner: DeploymentHandle[Any]) -> None:
        self._service = Service(config, learner)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._service, os.environ.get(KEY_VARIABLE))


def build_application(config: Config, environment: dict[str, str]) -> serve.Application:
    # The replicas share the machine's cores by thread count and priority, and reserve none.
    actor = {"num_cpus": 0, "runtime_env": {"env_vars": environment}}
    shared: dict[str, Any] = {
        "ray_actor_options": actor,
        "max_ongoing_requests": 16 * MAX_CLASSIFY_REQUESTS,
        "graceful_shutdown_wait_loop_s": 0.2,
        "graceful_shutdown_timeout_s": 10,
    }
    learner = serve.deployment(Learner, **shared).bind(config)
    classifier = serve.deployment(
        serve.ingress()(Classifier), num_replicas=config.replicas, **shared
    )
    application: serve.Application = classifier.bind(config, learner)
    return application

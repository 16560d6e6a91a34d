"""Putting the application on a Ray cluster that is already running."""

import logging
import tempfile
from contextlib import chdir
from dataclasses import dataclass

import ray
from ray import serve

from coen.errors import InvalidInputError, UnavailableError
from coen.store import open_storage
from coen_serving import application, proxy
from coen_serving.config import Config
from coen_serving.launch.address import Address
from coen_serving.telemetry.logs import logging_config

REQUESTS_A_REPLICA = 16
"""Autoscaling adds replicas while each has more requests than this under way."""


@dataclass(frozen=True)
class Sizing:
    replicas: int
    max_replicas: int
    cpus: float
    gpus: float
    learner_gpus: float


def deploy(cluster: str, config: Config, address: Address, sizing: Sizing) -> None:
    """Returns once the application answers. It stays on the cluster."""
    address.check_keys(storage := open_storage(config.store))
    storage.check()
    if sizing.max_replicas < sizing.replicas:
        raise InvalidInputError("--max-replicas cannot be below --replicas.")
    try:
        # A Serve that this call starts hands these variables down to its proxies.
        environment = {"env_vars": proxy.environment(config.store)}
        # Ray would have the replicas import from the folder that it is called in.
        with tempfile.TemporaryDirectory() as empty, chdir(empty):
            ray.init(cluster, runtime_env=environment, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"No Ray cluster answers at {cluster} ({error}).") from None
    scaling = {
        "min_replicas": sizing.replicas,
        "max_replicas": sizing.max_replicas,
        "target_ongoing_requests": REQUESTS_A_REPLICA,
    }
    built = application.build_with(
        config,
        classifier={
            "autoscaling_config": scaling,
            "ray_actor_options": {"num_cpus": sizing.cpus, "num_gpus": sizing.gpus},
        },
        learner={"ray_actor_options": {"num_cpus": sizing.cpus, "num_gpus": sizing.learner_gpus}},
    )
    serve.start(
        proxy_location="EveryNode",
        http_options=address._asdict(),
        logging_config=logging_config(False),
    )
    try:
        serve.run(built, name=application.NAME, logging_config=logging_config(config.log_json))
    except RuntimeError as error:
        # Serve's message is a replica's whole traceback.
        cause = str(error).strip().splitlines()[-1]
        raise UnavailableError(f"The application did not start: {cause}") from None

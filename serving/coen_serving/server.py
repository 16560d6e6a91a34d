"""Starting and stopping the whole server on one machine."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from filelock import FileLock, Timeout

from coen.backbone import Backbone
from coen.device import choose_device
from coen.errors import ConflictError
from coen.store import open_storage
from coen.store.folder import FolderStorage
from coen.store.storage import Storage
from coen.weights import fetch_weights, load_vit
from coen_serving import proxy
from coen_serving.address import Address
from coen_serving.config import Config
from coen_serving.journal import Journal
from coen_serving.local_ray import local_ray
from coen_serving.logs import logging_config


@contextmanager
def running_server(config: Config, address: Address, replicas: int) -> Iterator[None]:
    """Yields once the server can answer. All that can be refused is, before Ray starts."""
    storage = open_storage(config.store)
    address.check_keys(storage)
    device = str(choose_device(config.device))
    _check_port(address)
    weights = (config.weights or fetch_weights(config.backbone)).absolute()
    if device == "cpu":  # This also calibrates int8, with every core, before any replica needs it.
        Backbone(config.backbone, weights=weights, device=device, precision=config.precision)
    else:
        load_vit(config.backbone, weights)

    with (
        _exclusive(storage) as sole_server,
        local_ray(address.host, address.port, proxy.environment(config.store)) as environment,
    ):
        import ray
        from ray import serve

        from coen_serving import application

        # torch counts physical cores, and Ray knows a container's limit.
        cores = max(1, min(torch.get_num_threads(), int(ray.cluster_resources()["CPU"])))
        config = config.model_copy(
            update={
                "weights": weights,
                "device": device,
                "classifier_threads": max(1, cores // replicas),
                "learner_threads": cores,
                "sole_server": sole_server,
            }
        )
        # The replicas share the machine's cores by thread count and priority, and reserve none.
        actor = {"ray_actor_options": {"num_cpus": 0, "runtime_env": {"env_vars": environment}}}
        built = application.build_with(config, {"num_replicas": replicas, **actor}, actor)
        serve.run(built, name=application.NAME, logging_config=logging_config(config.log_json))
        yield


def _check_port(address: Address) -> None:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(tuple(address), family=family).close()
    except OSError as error:
        raise ConflictError(
            f"Cannot listen on {address.host}:{address.port} ({error.strerror}). "
            "Choose another --port or --host."
        ) from None


@contextmanager
def _exclusive(storage: Storage) -> Iterator[bool]:
    """Holds a folder against a second server, and clears what a crash left in it."""
    if not isinstance(storage, FolderStorage):
        yield False
        return
    lock = FileLock(storage.root / "server.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ConflictError(
            f"Another server is using {storage.root}. Stop it, or choose another --store."
        ) from None
    try:
        storage.clear_scratch()
        Journal(storage).sweep(nothing_is_arriving=True)
        yield True
    finally:
        lock.release()

"""Starting and stopping the whole server on one machine."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from filelock import FileLock, Timeout

from coen.backbone import check_backbone
from coen.backbone.engine.device import choose_device
from coen.backbone.weights import fetch_weights
from coen.errors import ConflictError
from coen.store import open_storage
from coen.store.folder import FolderStorage
from coen.store.storage import Storage
from coen_serving import proxy
from coen_serving.config import Config
from coen_serving.launch.address import Address
from coen_serving.launch.local_ray import local_ray
from coen_serving.tasks.queue import TaskQueue
from coen_serving.telemetry.logs import logging_config


@contextmanager
def running_server(config: Config, address: Address, replicas: int) -> Iterator[None]:
    """Yields once the server can answer. Bad settings are refused before Ray starts."""
    storage = open_storage(config.store)
    address.check_keys(storage)
    storage.check()
    device = choose_device(config.device)
    _check_port(address)
    weights = (config.weights or fetch_weights(config.backbone)).absolute()
    check_backbone(config.backbone, weights, config.image_size, device, config.precision)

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
                "device": str(device),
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
    """Locks a folder store against a second server, and clears what a crash left in it."""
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
        TaskQueue(storage).sweep(nothing_is_arriving=True)
        yield True
    finally:
        lock.release()

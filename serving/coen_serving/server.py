"""Starting and stopping the whole server on one machine."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from coen.device import choose_device
from coen.errors import ConflictError, InvalidInputError
from coen.store.storage import FolderStorage
from coen.weights import fetch_weights, load_vit
from coen_serving import KEY_VARIABLE
from coen_serving.config import Config
from coen_serving.guard import is_loopback
from coen_serving.journal import Journal
from coen_serving.local_ray import LOGGING, local_ray


@contextmanager
def running_server(
    *,
    store: Path,
    host: str,
    port: int,
    backbone: str,
    weights: Path | None,
    device: str,
    replicas: int,
) -> Iterator[str]:
    """Yields the server's URL once it can answer. All that can be refused is, before Ray starts."""
    if not is_loopback(host) and not os.environ.get(KEY_VARIABLE):
        raise InvalidInputError(
            f"On {host}, anyone who can reach this machine could teach or roll back a model. "
            f"Set {KEY_VARIABLE} to a secret that clients must send."
        )
    device = str(choose_device(device))
    _check_port(host, port)
    weights = (weights or fetch_weights(backbone)).absolute()
    load_vit(backbone, weights)

    with _exclusive(store.absolute()) as root, local_ray(host, port) as environment:
        import ray
        from ray import serve

        from coen_serving.application import build_application

        # torch counts physical cores, and Ray knows a container's limit.
        cores = max(1, min(torch.get_num_threads(), int(ray.cluster_resources()["CPU"])))
        config = Config(root, backbone, weights, device, replicas, cores)
        serve.run(build_application(config, environment), name="coen", logging_config=LOGGING)
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"


def _check_port(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise ConflictError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None


@contextmanager
def _exclusive(root: Path) -> Iterator[Path]:
    """Holds the store against a second server, and clears what a crash left in it."""
    lock = FileLock(root / "server.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ConflictError(
            f"Another server is using {root}. Stop it, or choose another --store."
        ) from None
    try:
        storage = FolderStorage(root)
        storage.clear_scratch()
        Journal(storage).drop_stray_uploads()
        yield root
    finally:
        lock.release()

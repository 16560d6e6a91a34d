"""`coen serve`."""

import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from coen.defaults import DEFAULT_BACKBONE, DEFAULT_MODEL, DEFAULT_STORE
from coen.errors import InvalidInputError
from coen_serving import KEY_VARIABLE
from coen_serving.cli.connection import connect
from coen_serving.cli.options import BackboneName, Device, ImageSize, PrecisionName, Store, Weights
from coen_serving.cli.terminal import say

app = typer.Typer()


@app.command()
def serve(
    store: Store = DEFAULT_STORE,
    host: Annotated[str, Option(help="Beyond loopback it needs `coen keys`.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    backbone: BackboneName = DEFAULT_BACKBONE,
    weights: Weights = None,
    image_size: ImageSize = None,
    device: Device = "auto",
    precision: PrecisionName = "auto",
    replicas: Annotated[int, Option(min=1, help="How many classifier replicas.")] = 1,
    demo: Annotated[bool, Option("--demo", help="Teach handwritten digits first.")] = False,
    log_json: Annotated[bool, Option("--log-json", help="Log each request as JSON.")] = False,
    address: Annotated[str | None, Option(help="Deploy on this Ray cluster, and return.")] = None,
    max_replicas: Annotated[int | None, Option(help="With --address: autoscale to this.")] = None,
    cpus: Annotated[float, Option(min=0, help="With --address: for each replica.")] = 1,
    gpus: Annotated[float, Option(min=0, help="With --address: for each classifier.")] = 0,
    learner_gpus: Annotated[float, Option(min=0, help="With --address: for the learner.")] = 0,
) -> None:
    """Start a server, and keep it running until Ctrl-C."""
    from coen_serving.config import Config
    from coen_serving.launch.address import Address

    store = store if "://" in store else str(Path(store).absolute())
    config = Config(
        store=store,
        backbone=backbone,
        weights=weights,
        image_size=image_size,
        device=device,
        precision=precision,
        log_json=log_json,
    )
    listening = Address(host, port)
    if address:
        if demo:
            raise InvalidInputError("--demo runs on a local server. Leave out --address.")
        from coen_serving.launch.cluster import Sizing, deploy

        sizing = Sizing(replicas, max_replicas or replicas, cpus, gpus, learner_gpus)
        deploy(address, config, listening, sizing)
        say("Deployed as the Serve application `coen`. It stays until you delete it.")
        return
    if max_replicas or gpus or learner_gpus or cpus != 1:
        raise InvalidInputError("Autoscaling, --cpus and GPU shares need --address.")

    say(f"Starting with {backbone}. Its weights are downloaded on first use.")
    from coen_serving.launch.local import running_server

    with suppress(KeyboardInterrupt), running_server(config, listening, replicas):
        url = listening.url
        with connect(url, DEFAULT_MODEL) as client:
            health = client.health()
        if demo:
            from coen_serving.cli.demo import run_demo

            folder = tempfile.mkdtemp() if "://" in store else store
            run_demo(url, os.environ.get(KEY_VARIABLE), Path(folder, "demo-images"))
        say(f"Serving at {url} on {health.device} ({health.engine}). Open it for the console.")
        while True:
            signal.pause()

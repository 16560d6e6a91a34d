"""The `coen` command. Heavy imports wait inside the commands that need them."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_BACKBONE, DEFAULT_MODEL, DEFAULT_STORE
from coen.errors import CoenError
from coen_client import DEFAULT_URL, Client, ClientError, wire
from coen_serving import KEY_VARIABLE, display

app = typer.Typer(
    help="An image classifier that learns new classes while it serves.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Url = Annotated[str, Option(envvar="COEN_URL", help="The server.")]
ModelName = Annotated[str, Option("--model", help="The model's name.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Version = Annotated[int | None, Option(min=1, help="Use this version, not the active one.")]
Labelled = Annotated[Path, Argument(exists=True, help="A folder, zip or tar of <label>/<image>.")]


@app.command()
def serve(
    store: Annotated[Path, Option(help="Where models are kept.")] = Path(DEFAULT_STORE),
    host: Annotated[str, Option(help=f"Beyond loopback, set {KEY_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    backbone: Annotated[str, Option(help="A timm ViT.")] = DEFAULT_BACKBONE,
    weights: Annotated[Path | None, Option(help="The backbone's safetensors file.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    replicas: Annotated[int, Option(min=1, help="How many classifier replicas.")] = 1,
    demo: Annotated[bool, Option("--demo", help="Teach handwritten digits first.")] = False,
) -> None:
    """Start a server, and keep it running until Ctrl-C."""
    display.say(f"Starting with {backbone}. Its weights are downloaded on first use.")
    from coen_serving.server import running_server

    server = running_server(
        store=store,
        host=host,
        port=port,
        backbone=backbone,
        weights=weights,
        device=device,
        replicas=replicas,
    )
    with suppress(KeyboardInterrupt), server as url:
        with _client(url, DEFAULT_MODEL) as client:
            health = client.health()
        if demo:
            from coen_serving.demo import run_demo

            run_demo(url, os.environ.get(KEY_VARIABLE), store.absolute() / "demo-images")
        display.say(f"Serving at {url} on {health.device} ({health.engine}). API docs: {url}/docs")
        while True:
            signal.pause()


@app.command()
def learn(
    path: Labelled,
    recipe: Annotated[str | None, Option(help="A new model's recipe.")] = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Teach labelled images, and wait until the new version is live. Ctrl-C cancels."""
    with _client(url, model) as client, display.progress_bar() as on_progress:
        task = client.submit(path, recipe=recipe)
        try:
            task = client.wait(task.id, on_progress=on_progress)
        except KeyboardInterrupt:
            task = client.cancel(task.id)
    if as_json:
        print(task.model_dump_json())
    elif task.report:
        display.task(task)
    if task.state != "succeeded":
        raise ClientError(task.error or "The task was cancelled.")
    if not task.activated:
        raise ClientError(
            f"Version {task.version} is saved but not live, because the active version changed "
            f"while it was learning. To use it, run `coen rollback {task.version}`."
        )


@app.command()
def classify(
    paths: Annotated[list[Path], Argument(exists=True, help="Image files, or folders of them.")],
    top_k: Annotated[int, Option(min=1, help="How many labels to show.")] = 1,
    version: Version = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Print the label of each image."""
    from coen.files import image_files
    from coen_serving.evaluation import classify_files

    files = [file for path in paths for file in image_files(path)]
    with _client(url, model) as client:
        answer = classify_files(client, files, top_k, version)
    if as_json:
        named = zip(files, answer.results, strict=True)
        results = [{"file": file.name, **result.model_dump()} for file, result in named]
        print(json.dumps({**answer.model_dump(), "results": results}))
    else:
        display.classification([file.name for file in files], answer)
    if any(isinstance(result, wire.Error) for result in answer.results):
        raise typer.Exit(1)


@app.command()
def versions(
    url: Url = DEFAULT_URL, model: ModelName = DEFAULT_MODEL, as_json: AsJson = False
) -> None:
    """List a model's versions. A star marks the active one."""
    with _client(url, model) as client:
        listing = client.versions()
    if as_json:
        print(listing.model_dump_json())
    else:
        display.versions(listing)


@app.command()
def rollback(
    version: Annotated[int | None, Argument(min=1, help="Default: the parent.")] = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Activate any kept version, an earlier or a later one."""
    with _client(url, model) as client:
        active = client.rollback(version)
    print(wire.Active(active=active).model_dump_json() if as_json else f"Version {active} is live.")


@app.command()
def evaluate(
    path: Labelled,
    version: Version = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Measure a version's accuracy on labelled images."""
    from coen_serving import evaluation

    with _client(url, model) as client:
        result = evaluation.evaluate(client, path, version)
    if as_json:
        print(result.model_dump_json())
    else:
        display.evaluation(result)


def _client(url: str, model: str) -> Client:
    return Client(url, model, key=os.environ.get(KEY_VARIABLE))


def main() -> None:
    try:
        app(prog_name="coen")
    except (CoenError, ClientError, OSError) as error:
        display.say(f"coen: {error}", error=True)
        sys.exit(1)

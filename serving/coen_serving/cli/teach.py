"""Commands that bring a model something new."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_MODEL
from coen_client import DEFAULT_URL
from coen_serving.cli import display
from coen_serving.cli.common import (
    Activate,
    AsJson,
    Labelled,
    ModelName,
    Url,
    Version,
    conclude,
    connect,
    show,
)
from coen_serving.cli.terminal import progress_bar, say

app = typer.Typer()

ExistingFile = Annotated[Path, Argument(exists=True, dir_okay=False)]


@app.command()
def learn(
    path: Labelled,
    recipe: Annotated[str | None, Option(help="A new model's recipe.")] = None,
    replace: Annotated[bool, Option("--replace", help="Drop its labels' earlier images.")] = False,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Teach labelled images, and wait until the new version is live. Ctrl-C cancels."""
    with connect(url, model) as client, progress_bar() as on_progress:
        task = client.submit(path, recipe=recipe, replace=replace, activate=activate)
        try:
            task = client.wait(task.id, on_progress=on_progress)
        except KeyboardInterrupt:
            task = client.cancel(task.id)
    conclude(task, activate, as_json)


@app.command()
def correct(
    image: ExistingFile,
    label: str,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Teach one image its right label."""
    with connect(url, model) as client:
        conclude(client.correct(image, label), True, as_json)


@app.command()
def cancel(
    task: str, url: Url = DEFAULT_URL, model: ModelName = DEFAULT_MODEL, as_json: AsJson = False
) -> None:
    """Cancel a queued or running task."""
    with connect(url, model) as client:
        show(client.cancel(task), as_json, lambda ended: display.tasks([ended]))


@app.command("export")
def export_version(
    file: Annotated[Path, Argument(dir_okay=False)],
    version: Version = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Write a version to one file."""
    with connect(url, model) as client:
        number = client.export_version(file, version)
    show({"version": number}, as_json, lambda _: say(f"Wrote version {number} to {file}."))


@app.command("import")
def import_version(
    file: ExistingFile,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Add an exported version as the model's next."""
    with connect(url, model) as client:
        conclude(client.import_version(file, activate=activate), activate, as_json)

"""Commands that only look."""

from typing import Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_MODEL
from coen_client import DEFAULT_URL
from coen_serving.cli import display
from coen_serving.cli.common import AsJson, ModelName, Url, Version, connect, show

app = typer.Typer()


@app.command()
def models(url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List the server's models."""
    with connect(url, DEFAULT_MODEL) as client:
        show(client.models(), as_json, display.lines)


@app.command()
def versions(
    url: Url = DEFAULT_URL, model: ModelName = DEFAULT_MODEL, as_json: AsJson = False
) -> None:
    """List a model's versions. A star marks the active one."""
    with connect(url, model) as client:
        show(client.versions(), as_json, display.versions)


@app.command()
def report(
    version: Annotated[int | None, Argument(min=1, help="Default: the active one.")] = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Show a version's accuracy by label, its confusions and its doubtful images."""
    with connect(url, model) as client:
        show(client.version(version), as_json, display.report)


@app.command()
def diff(
    a: Annotated[int, Argument(min=1)],
    b: Annotated[int, Argument(min=1)],
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Show what changed from version A to version B."""
    with connect(url, model) as client:
        show(client.diff(a, b), as_json, display.diff)


@app.command()
def images(
    label: Annotated[str | None, Option(help="Only this label's.")] = None,
    task: Annotated[str | None, Option(help="Only this task's, by id or version.")] = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """List the images that a version holds embeddings of."""
    with connect(url, model) as client:
        show(client.images(label=label, task=task, version=version), as_json, display.images)


@app.command()
def tasks(
    url: Url = DEFAULT_URL, model: ModelName = DEFAULT_MODEL, as_json: AsJson = False
) -> None:
    """List a model's tasks."""
    with connect(url, model) as client:
        show(client.tasks(), as_json, display.tasks)


@app.command()
def history(
    url: Url = DEFAULT_URL, model: ModelName = DEFAULT_MODEL, as_json: AsJson = False
) -> None:
    """List every task, activation and rollback, with its time and key."""
    with connect(url, model) as client:
        show(client.history(), as_json, display.history)

"""Commands that show models, versions and tasks."""

from typing import Annotated

import typer
from typer import Argument, Option

from coen_serving.cli import display
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import Version

app = typer.Typer()


@app.command()
@connected
def models(server: Connection) -> None:
    """List the server's models."""
    server.show(server.client.models(), display.lines)


@app.command()
@connected
def versions(server: Connection) -> None:
    """List a model's versions. A star marks the active one."""
    server.show(server.client.versions(), display.versions)


@app.command()
@connected
def report(
    server: Connection,
    version: Annotated[int | None, Argument(min=1, help="Default: the active one.")] = None,
) -> None:
    """Show a version's accuracy by label, its confusions and its doubtful images."""
    server.show(server.client.version(version), display.report)


@app.command()
@connected
def diff(
    server: Connection, a: Annotated[int, Argument(min=1)], b: Annotated[int, Argument(min=1)]
) -> None:
    """Show what changed from version A to version B."""
    server.show(server.client.diff(a, b), display.diff)


@app.command()
@connected
def images(
    server: Connection,
    label: Annotated[str | None, Option(help="Only this label's.")] = None,
    task: Annotated[str | None, Option(help="Only this task's, by id or version.")] = None,
    name: Annotated[str | None, Option(help="Only those that match, such as 'day3/*'.")] = None,
    version: Version = None,
) -> None:
    """List the images that a version holds embeddings of."""
    server.show(
        server.client.images(label=label, task=task, name=name, version=version), display.images
    )


@app.command()
@connected
def tasks(server: Connection) -> None:
    """List a model's tasks."""
    server.show(server.client.tasks(), display.tasks)


@app.command()
@connected
def history(server: Connection) -> None:
    """List every task, activation and rollback, with its time and key."""
    server.show(server.client.history(), display.history)

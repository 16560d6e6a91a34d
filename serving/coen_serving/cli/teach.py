"""Commands that bring a model something new."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen_client import wire
from coen_schema.reading import ReadArguments
from coen_serving.cli import display
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import Activate, LabelledPath, NewLabel, Version
from coen_serving.cli.reading import IsDryRun, show_dry_run, with_read_options
from coen_serving.cli.terminal import say

app = typer.Typer()

ExistingFile = Annotated[Path, Argument(exists=True, dir_okay=False)]


@app.command()
@connected
@with_read_options
def learn(
    server: Connection,
    path: LabelledPath,
    recipe: Annotated[str | None, Option(help="A new model's recipe.")] = None,
    replace: Annotated[bool, Option("--replace", help="Drop its labels' earlier images.")] = False,
    activate: Activate = True,
    dry_run: IsDryRun = False,
    *,
    reading: ReadArguments,
) -> None:
    """Teach labelled images, and wait until the new version is live. Ctrl-C cancels."""
    if dry_run:
        return show_dry_run(server, path, False, reading)

    def learning(on_progress: Callable[[wire.Task], None]) -> wire.Task:
        task = server.client.submit(
            path, recipe=recipe, replace=replace, activate=activate, **reading
        )
        on_progress(task)
        return server.client.wait(task.id, on_progress=on_progress)

    return server.follow(learning, activate)


@app.command()
@connected
def correct(
    server: Connection, image: ExistingFile, label: str, new_label: NewLabel = False
) -> None:
    """Teach one image its right label."""
    label, new_label = server.spelling(label, new_label)
    server.conclude(server.client.correct(image, label, new_label=new_label), True)


@app.command()
@connected
def cancel(server: Connection, task: str) -> None:
    """Cancel a queued or running task."""
    server.show(server.client.cancel(task), lambda ended: display.tasks([ended]))


@app.command("export")
@connected
def export_version(
    server: Connection, file: Annotated[Path, Argument(dir_okay=False)], version: Version = None
) -> None:
    """Write a version to one file: to import elsewhere or, named *.onnx, to run without CoEn."""
    number = server.client.export_version(file, version)
    server.show({"version": number}, lambda _: say(f"Wrote version {number} to {file}."))


@app.command("import")
@connected
def import_version(server: Connection, file: ExistingFile, activate: Activate = True) -> None:
    """Add an exported version as the model's next."""
    server.conclude(server.client.import_version(file, activate=activate), activate)

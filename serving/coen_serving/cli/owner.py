"""Commands for a model's test set and its settings."""

from functools import partial
from typing import Annotated

import typer
from typer import Option

from coen_schema.reading import ReadArguments
from coen_serving.cli import display, quality
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import LabelledPath, Version, Yes
from coen_serving.cli.reading import IsDryRun, show_dry_run, with_read_options
from coen_serving.cli.terminal import say

app = typer.Typer()
test_set = typer.Typer(help="Keep images on which every version is scored.", no_args_is_help=True)


@app.command()
@connected
def settings(
    server: Connection,
    precision: Annotated[
        float | None, Option(help="The share of accepted answers that must be right, such as 0.97.")
    ] = None,
    no_precision: Annotated[bool, Option("--no-precision", help="Turn `accept` off.")] = False,
    max_drop: Annotated[
        float | None, Option(help="Hold a version that loses more on the test set, such as 0.03.")
    ] = None,
    review_queue: Annotated[
        int | None, Option(help="Keep this many classified images to label. 0 deletes them.")
    ] = None,
) -> None:
    """Show the model's settings, or change them."""
    if no_precision and precision is not None:
        raise typer.BadParameter("Give --precision or --no-precision, not both.")
    changes = {"precision": precision, "max_drop": max_drop, "review_queue": review_queue}
    changes = {x: y for x, y in changes.items() if y is not None}
    changes |= {"precision": None} if no_precision else {}
    client = server.client
    server.show(
        client.update_settings(**changes) if changes else client.settings(), quality.settings
    )


@test_set.command()
@connected
@with_read_options
def add(
    server: Connection, path: LabelledPath, dry_run: IsDryRun = False, *, reading: ReadArguments
) -> None:
    """Add labelled images. The server keeps their pixels, and never learns from them."""
    if dry_run:
        show_dry_run(server, path, True, reading)
        return
    server.follow(partial(server.client.add_test_images, path, **reading), activate=False)
    is_taught = server.client.model in server.client.models()
    if is_taught and not server.as_json and (active := server.client.versions().active):
        say(f"Version {active} is live.")
        quality.test_score(server.client.test_score(active))


@test_set.command()
@connected
def show(server: Connection) -> None:
    """Count the test images of each label."""
    server.show(server.client.test_set(), display.test_set)


@test_set.command()
@connected
def score(server: Connection, version: Version = None) -> None:
    """Show a version's accuracy on the test set, by label."""
    server.show(server.client.test_score(version), quality.test_table)


@test_set.command()
@connected
def remove(server: Connection, yes: Yes = False) -> None:
    """Remove the test images for good."""
    if not yes:
        typer.confirm("Remove the test set for good?", abort=True, err=True)
    server.show(server.client.delete_test_set(), lambda _: say("Removed the test set."))

"""The options that say how to read labelled images, and the dry run that shows it."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from coen.wording import count
from coen_client import ClientError
from coen_schema.reading import DryRun, ReadOptions
from coen_serving.cli import display
from coen_serving.cli.connection import Connection
from coen_serving.cli.terminal import say, table

IsDryRun = Annotated[bool, Option("--dry-run", help="Only say how the images would be read.")]


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds an option for each field of `ReadOptions`, and passes them together as `reading`."""
    fields = ReadOptions.model_fields

    def run(*server: Connection, **arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in fields}
        command(*server, **arguments, reading=reading)

    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[field.annotation, Option(help=field.description)],
        )
        for name, field in fields.items()
    ]
    update_wrapper(run, command, assigned=("__name__", "__doc__"))
    run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    return run


def show_dry_run(server: Connection, path: Path, is_test_set: bool, reading: Any) -> None:
    """Reads the files here, so that nothing is uploaded. The server only describes its model."""
    from coen.data.dataset import open_dataset, read_options
    from coen.data.preprocessing import PREPROCESSING
    from coen.data.screening import dry_run

    options, known, preprocessing = read_options(reading), [], PREPROCESSING
    try:
        active = server.client.version()
        known, preprocessing = active.labels, active.preprocessing or preprocessing
    except ClientError as error:
        if error.status is None and not server.as_json:
            say("No server answered, so this is how a new model would read it.", error=True)
        elif error.status not in (None, 404):
            raise
    with open_dataset(path, "test" if is_test_set else "train", options, known) as dataset:
        server.show(dry_run(dataset, known, preprocessing), _display)


def _display(result: DryRun) -> None:
    display.lines(result.notes)
    new = set(result.new_labels)
    table(
        (">images", "label", "", "such as"),
        ((n, x, "new" * (x in new), result.examples[x]) for x, n in result.labels.items()),
    )
    display.skipped(result.skipped)
    images, labels = count(result.images, "image"), count(len(result.labels), "label")
    say(f"It has {images} of {labels}. Nothing was sent or learnt.")

"""Commands that classify."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen.wording import count
from coen_client import wire
from coen_schema.reading import ReadArguments
from coen_serving.cli import display
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import LabelledPath, Version
from coen_serving.cli.reading import with_read_options
from coen_serving.cli.results import csv_writer
from coen_serving.cli.terminal import say

app = typer.Typer()


@app.command()
@connected
def classify(
    server: Connection,
    paths: Annotated[list[Path], Argument(exists=True, help="Image files, or folders of them.")],
    top_k: Annotated[int, Option(min=1, help="How many labels to show.")] = 1,
    version: Version = None,
    label: Annotated[list[str] | None, Option(help="Answer only with these. Repeat it.")] = None,
    csv: Annotated[Path | None, Option(dir_okay=False, help="Write a row for each here.")] = None,
    neighbours: Annotated[int, Option(min=0, help="Name this many like it that were taught.")] = 0,
    review: Annotated[bool, Option(help="Whether the review queue may keep some.")] = True,
) -> None:
    """Print the label of each image."""
    from coen.data.files import hidden_as_skipped, image_files
    from coen_serving.cli.evaluation import classify_files

    hidden: Counter[str] = Counter()
    files = (file for path in paths for file in image_files(path, hidden))
    kept, images, errors = [], 0, 0
    options = {"top_k": top_k, "labels": label, "neighbours": neighbours, "review": review}
    with csv_writer(csv, top_k, neighbours) as write:
        for names, answer in classify_files(server.client, files, version, **options):
            images += len(names)
            errors += sum(isinstance(result, wire.Error) for result in answer.results)
            if write:
                write(names, answer)
            elif server.as_json:
                named = zip(names, answer.results, strict=True)
                kept += [{"file": name, **result.model_dump()} for name, result in named]
            else:
                display.classification(names, answer)
    display.skipped(hidden_as_skipped(hidden))
    if csv:
        failed = f" {count(errors, 'file')} could not be read; see `error`." * bool(errors)
        summary = {"version": answer.version, "images": images, "errors": errors}
        server.show(summary, lambda _: say(f"Wrote {count(images, 'row')} to {csv}.{failed}"))
    elif server.as_json:
        print(json.dumps({**answer.model_dump(), "results": kept}))
    if not server.as_json:
        display.notices(answer)
    if errors:
        raise typer.Exit(1)


@app.command()
@connected
@with_read_options
def evaluate(
    server: Connection, path: LabelledPath, version: Version = None, *, reading: ReadArguments
) -> None:
    """Measure a version's accuracy on labelled images, less those that it was taught."""
    from coen_serving.cli import evaluation

    server.show(evaluation.evaluate(server.client, path, version, reading), display.evaluation)

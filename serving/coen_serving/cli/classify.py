"""Commands that classify."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen_client import wire
from coen_serving.cli import display
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import LabelledPath, Version

app = typer.Typer()


@app.command()
@connected
def classify(
    server: Connection,
    paths: Annotated[list[Path], Argument(exists=True, help="Image files, or folders of them.")],
    top_k: Annotated[int, Option(min=1, help="How many labels to show.")] = 1,
    version: Version = None,
    label: Annotated[list[str] | None, Option(help="Answer only with these. Repeat it.")] = None,
) -> None:
    """Print the label of each image."""
    from coen.data.files import image_files
    from coen_serving.cli.evaluation import classify_files

    files = [file for path in paths for file in image_files(path)]
    answer = classify_files(server.client, files, top_k, version, label)
    if server.as_json:
        named = zip(files, answer.results, strict=True)
        results = [{"file": file.name, **result.model_dump()} for file, result in named]
        print(json.dumps({**answer.model_dump(), "results": results}))
    else:
        display.classification([file.name for file in files], answer)
    if any(isinstance(result, wire.Error) for result in answer.results):
        raise typer.Exit(1)


@app.command()
@connected
def evaluate(server: Connection, path: LabelledPath, version: Version = None) -> None:
    """Measure a version's accuracy on labelled images, less those that it was taught."""
    from coen_serving.cli import evaluation

    server.show(evaluation.evaluate(server.client, path, version), display.evaluation)

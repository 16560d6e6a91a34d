"""Commands that classify."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_MODEL
from coen_client import DEFAULT_URL, wire
from coen_serving.cli import display
from coen_serving.cli.common import AsJson, Labelled, ModelName, Url, Version, connect, show

app = typer.Typer()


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
    with connect(url, model) as client:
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
def evaluate(
    path: Labelled,
    version: Version = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Measure a version's accuracy on labelled images."""
    from coen_serving import evaluation

    with connect(url, model) as client:
        show(evaluation.evaluate(client, path, version), as_json, display.evaluation)

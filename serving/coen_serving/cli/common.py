"""What the commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic_core import to_json
from typer import Argument, Option

from coen.defaults import Precision
from coen_client import Client, ClientError, wire
from coen_serving import KEY_VARIABLE, STORE_VARIABLE
from coen_serving.cli import display
from coen_serving.cli.terminal import say

Url = Annotated[str, Option(envvar="COEN_URL", help="The server.")]
ModelName = Annotated[str, Option("--model", help="The model's name.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Version = Annotated[int | None, Option(min=1, help="Use this version, not the active one.")]
Activate = Annotated[bool, Option(help="Whether the new version goes live.")]
Labelled = Annotated[Path, Argument(exists=True, help="A folder, zip or tar of <label>/<image>.")]
Store = Annotated[str, Option(envvar=STORE_VARIABLE, help="A folder, or s3://bucket/prefix.")]
BackboneName = Annotated[str, Option("--backbone", help="A timm ViT.")]
Weights = Annotated[Path | None, Option(help="The backbone's safetensors file.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precise = Annotated[Precision, Option(help="auto takes the fastest safe one.")]

T = TypeVar("T")


def connect(url: str, model: str) -> Client:
    return Client(url, model, key=os.environ.get(KEY_VARIABLE))


def show(result: T, as_json: bool, for_people: Callable[[T], None]) -> None:
    if as_json:
        print(to_json(result).decode())
    else:
        for_people(result)


def conclude(task: wire.Task, activate: bool, as_json: bool) -> None:
    """Shows an ended task, and fails unless its version went where it was meant to."""
    show(task, as_json, display.task)
    if task.state != "succeeded":
        raise ClientError(task.error or "The task was cancelled.")
    if activate and not task.activated:
        raise ClientError(task.notice or f"Version {task.version} is saved but not live.")
    if task.notice and not as_json:
        say(task.notice)

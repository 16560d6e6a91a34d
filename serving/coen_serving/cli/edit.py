"""Commands that undo, change or remove what was learnt."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_MODEL
from coen.wording import count, some
from coen_client import DEFAULT_URL, wire
from coen_serving.cli.common import Activate, AsJson, ModelName, Url, conclude, connect, show
from coen_serving.cli.terminal import say

app = typer.Typer()

Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]


@app.command()
def rollback(
    version: Annotated[int | None, Argument(min=1, help="Default: the parent.")] = None,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Activate any kept version, an earlier or a later one."""
    with connect(url, model) as client:
        active = client.rollback(version)
    show(wire.Active(active=active), as_json, lambda _: say(f"Version {active} is live."))


@app.command()
def apply(
    task: Annotated[str, Argument(help="Its id, or the version that it made.")],
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Add a held or rolled-back task to the active version, without its images."""
    with connect(url, model) as client:
        conclude(client.edit(apply_tasks=[task], activate=activate), activate, as_json)


@app.command()
def relabel(
    image: Annotated[str, Argument(help="A name or hash from `coen images`.")],
    label: str,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Give a taught image another label."""
    with connect(url, model) as client:
        conclude(client.edit(relabel={image: label}, activate=activate), activate, as_json)


@app.command()
def rename(
    label: str,
    new_name: str,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Rename a label."""
    with connect(url, model) as client:
        conclude(client.edit(rename={label: new_name}, activate=activate), activate, as_json)


@app.command()
def merge(
    label: str,
    into: str,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Move all of one label's images into another label."""
    with connect(url, model) as client:
        conclude(client.edit(merge={label: into}, activate=activate), activate, as_json)


@app.command()
def drop(
    image: Annotated[list[str] | None, Option(help="A name or hash from `coen images`.")] = None,
    label: Annotated[list[str] | None, Option(help="A label, with all its images.")] = None,
    task: Annotated[list[str] | None, Option(help="A task's id, or its version.")] = None,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Forget images, labels or tasks. Each option can be repeated."""
    if not (image or label or task):
        raise typer.BadParameter("Give --image, --label or --task.")
    with connect(url, model) as client:
        ended = client.edit(
            drop_images=image, drop_labels=label, drop_tasks=[*(task or ())], activate=activate
        )
    conclude(ended, activate, as_json)


@app.command()
def purge(
    yes: Yes = False,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Remove for good the versions that still hold what the active one has dropped."""
    with connect(url, model) as client:
        _remove(client.purge(dry_run=True), client.prune, yes, as_json)


@app.command()
def prune(
    versions: Annotated[list[int] | None, Argument(min=1)] = None,
    keep: Annotated[int | None, Option(min=0, help="Keep the active and this many newest.")] = None,
    yes: Yes = False,
    url: Url = DEFAULT_URL,
    model: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Remove versions for good."""
    with connect(url, model) as client:
        _remove(client.prune(versions or (), keep=keep, dry_run=True), client.prune, yes, as_json)


@app.command()
def delete(
    model: Annotated[str, Option("--model", help="The model's name.")],
    yes: Yes = False,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Remove a model for good, with its versions and history."""
    if not yes:
        typer.confirm(f"Remove the model {model!r} for good?", abort=True, err=True)
    with connect(url, model) as client:
        removed = wire.Removed(versions=client.delete())
    show(removed, as_json, lambda _: say(f"Removed the model {model}."))


def _remove(
    doomed: list[int], remove: Callable[[list[int]], list[int]], yes: bool, as_json: bool
) -> None:
    """By number, so that what goes is what the user agreed to."""
    if doomed and not yes:
        question = f"Remove {count(len(doomed), 'version')} for good ({some(doomed)})?"
        typer.confirm(question, abort=True, err=True)
    removed = remove(doomed) if doomed else []
    done = f"Removed: {some(removed)}." if removed else "There is nothing to remove."
    show(wire.Removed(versions=removed), as_json, lambda _: say(done))

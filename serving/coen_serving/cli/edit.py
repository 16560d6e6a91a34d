"""Commands that undo, change or remove what was learnt."""

from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

from coen.data.labels import normalised
from coen.wording import count, some
from coen_client import wire
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import Activate, NewLabel, Yes
from coen_serving.cli.terminal import say

app = typer.Typer()


@app.command()
@connected
def rollback(
    server: Connection,
    version: Annotated[int | None, Argument(min=1, help="Default: the parent.")] = None,
) -> None:
    """Activate any kept version, an earlier or a later one."""
    active = server.client.rollback(version)
    server.show(wire.Active(active=active), lambda _: say(f"Version {active} is live."))


@app.command()
@connected
def apply(
    server: Connection,
    task: Annotated[str, Argument(help="Its id, or the version that it made.")],
    activate: Activate = True,
) -> None:
    """Add a held or rolled-back task to the active version, without its images."""
    _edit(server, activate, apply_tasks=[task])


@app.command()
@connected
def relabel(
    server: Connection,
    image: Annotated[str, Argument(help="A name or hash from `coen images`.")],
    label: str,
    new_label: NewLabel = False,
    activate: Activate = True,
) -> None:
    """Give a taught image another label."""
    label, new_label = server.spelling(label, new_label)
    _edit(server, activate, relabel={image: label}, new_label=new_label)


@app.command()
@connected
def rename(server: Connection, label: str, new_name: str, activate: Activate = True) -> None:
    """Rename a label."""
    _edit(server, activate, rename={label: new_name})


@app.command()
@connected
def merge(server: Connection, label: str, into: str, activate: Activate = True) -> None:
    """Move all of one label's images into another label."""
    _edit(server, activate, merge={label: into})


@app.command()
@connected
def drop(
    server: Connection,
    image: Annotated[
        list[str] | None, Option(help="A name or hash from `coen images`, or a pattern: 'day3/*'.")
    ] = None,
    label: Annotated[list[str] | None, Option(help="A label, with all its images.")] = None,
    task: Annotated[list[str] | None, Option(help="A task's id, or its version.")] = None,
    activate: Activate = True,
    yes: Yes = False,
) -> None:
    """Forget images, labels or tasks. Each option can be repeated."""
    if not (image or label or task):
        raise typer.BadParameter("Give --image, --label or --task.")
    image = image and _with_patterns_matched(server, image, yes)
    _edit(server, activate, drop_images=image, drop_labels=label, drop_tasks=task)


@app.command()
@connected
def purge(server: Connection, yes: Yes = False) -> None:
    """Remove for good the versions and test images that hold what the active one has dropped."""
    numbers, test_images = server.client.purge(dry_run=True), server.client.test_set().dropped
    if not (numbers or test_images):
        server.client.purge()  # An earlier one may have left old objects in a versioned bucket.
    _remove(server, numbers, yes, test_images)


@app.command()
@connected
def prune(
    server: Connection,
    versions: Annotated[list[int] | None, Argument(min=1)] = None,
    keep: Annotated[int | None, Option(min=0, help="Keep the active and this many newest.")] = None,
    yes: Yes = False,
) -> None:
    """Remove versions for good."""
    _remove(server, server.client.prune(versions or (), keep=keep, dry_run=True), yes)


@app.command()
@connected
def delete(
    server: Connection,
    model: Annotated[str, Option("--model", help="The model's name.")],
    yes: Yes = False,
) -> None:
    """Remove a model for good, with its versions, test set and history."""
    if not yes:
        typer.confirm(f"Remove the model {model!r} for good?", abort=True, err=True)
    removed = wire.Removed(versions=server.client.delete())
    server.show(removed, lambda _: say(f"Removed the model {model}."))


def _edit(server: Connection, activate: bool, **changes: Any) -> None:
    server.follow(partial(server.client.edit, **changes, activate=activate), activate)


def _with_patterns_matched(server: Connection, names: list[str], yes: bool) -> list[str]:
    """Shows what the patterns match, and asks. They become hashes, so that only those images go."""
    plain, matches = [], dict[str, wire.Image]()
    for name in names:
        found = server.client.images(name=name) if set(name) & set("*?[") else []
        if all(f"/{image.name}".endswith(f"/{normalised(name)}") for image in found):
            plain.append(name)
        else:
            matches |= {image.sha256: image for image in found}
    for image in matches.values():
        say(f"{image.label}  {image.name}", error=server.as_json)
    if matches and not yes:
        labels = count(len({image.label for image in matches.values()}), "label")
        typer.confirm(f"Drop {count(len(matches), 'image')} of {labels}?", abort=True, err=True)
    return [*plain, *matches]


def _remove(server: Connection, numbers: list[int], yes: bool, test_images: int = 0) -> None:
    """Asks, and then removes by number, so that only what the user agreed to goes."""
    parts = [f"{count(len(numbers), 'version')} ({some(numbers)})"] if numbers else []
    parts += [count(test_images, "dropped test image")] if test_images else []
    if parts and not yes:
        typer.confirm(f"Remove {' and '.join(parts)} for good?", abort=True, err=True)
    removed = server.client.prune(numbers) if numbers else []
    removed += server.client.purge() if test_images else []
    done = [some(removed)] * bool(removed) + parts[-1:] * bool(test_images)
    line = f"Removed: {', and '.join(done)}." if done else "There is nothing to remove."
    server.show(wire.Removed(versions=removed), lambda _: say(line))

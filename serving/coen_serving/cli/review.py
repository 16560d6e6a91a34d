"""`coen review`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coen.errors import InvalidInputError
from coen.wording import count
from coen_schema.review import ReviewItems
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.options import Activate, NewLabel
from coen_serving.cli.terminal import say, table

app = typer.Typer(help="Label the images that the model was least sure of.", no_args_is_help=True)

SHORT_ID = 12


@app.command("list")
@connected
def list_items(server: Connection) -> None:
    """List the queue, the most useful image first."""
    server.show(server.client.review_queue(), _listing)


@app.command()
@connected
def save(
    server: Connection,
    folder: Annotated[Path, Argument(file_okay=False)],
    most: Annotated[int, Option(min=1, help="Save only the first so many.")] = 100,
) -> None:
    """Save the queue's pictures in a folder, each named by its id."""
    items = server.client.review_queue().items[:most]
    folder.mkdir(parents=True, exist_ok=True)
    for item in items:
        (folder / f"{item.id[:SHORT_ID]}.png").write_bytes(server.client.review_image(item.id))
    saved = {"images": len(items)}
    server.show(saved, lambda _: say(f"Saved {count(len(items), 'image')} in {folder}."))


@app.command()
@connected
def submit(
    server: Connection,
    labels: Annotated[list[str] | None, Argument(metavar="ID=LABEL...")] = None,
    dismiss: Annotated[list[str] | None, Option(help="An id to delete. Repeat it.")] = None,
    new_label: NewLabel = False,
    activate: Activate = True,
) -> None:
    """Teach queued images as one version. The start of an id is enough."""
    if not all("=" in pair for pair in labels or ()):
        raise InvalidInputError("Give each label as ID=LABEL.")
    whole = partial(_whole_id, [item.id for item in server.client.review_queue().items])
    pairs = {(whole(start), label) for start, label in (x.split("=", 1) for x in labels or ())}
    if len(dict(pairs)) < len(pairs):
        raise InvalidInputError("An image is given two labels. Choose one.")
    reviewing = partial(
        server.client.review,
        dict(pairs),
        dismiss=list(map(whole, dismiss or ())),
        new_label=new_label,
        activate=activate,
    )
    server.follow(reviewing, activate and bool(pairs) and server.client.rights().right == "change")
    if dismiss and not server.as_json:
        say(f"Dismissed {count(len(dismiss), 'image')}.")


def _whole_id(ids: list[str], start: str) -> str:
    matches = [key for key in ids if key.startswith(start.removesuffix(".png"))]
    if len(matches) != 1:
        raise InvalidInputError(
            f"{count(len(matches), 'queued image')} have an id that starts with {start!r}. "
            "See `coen review list`."
        )
    return matches[0]


def _listing(queue: ReviewItems) -> None:
    if not queue.size:
        return say("The queue is off. `coen settings --review-queue 500` turns it on.")
    rows = []
    for x in queue.items:
        remark = f"proposed: {x.proposed}" if x.proposed else "unknown" * x.unknown
        rows.append((x.id[:SHORT_ID], f"{x.confidence:.1%}", x.label, remark))
    table(("id", ">confidence", "label", ""), rows)
    return say(f"It holds {count(len(rows), 'image')} of at most {queue.size:,}.")

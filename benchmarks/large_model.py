"""How long each call takes on small and large models, through the client."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import typer

from benchmarks.harness import Labelled, as_tar, coen_server, read_split, seconds
from benchmarks.inflate import inflate
from coen import Model
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client

SIZES = ((2000, 100), (50_000, 100), (50_000, 1000))
"""Images and labels."""
TASK_IMAGES = 20
TURNS = 3


def time_calls(
    client: Client, images: Sequence[Labelled], export: Path
) -> Iterator[tuple[str, float]]:
    def median(call: Callable[[int], object]) -> float:
        return statistics.median(seconds(partial(call, turn)) for turn in range(TURNS))

    def task(turn: int) -> list[Labelled]:
        # No other label has three real images, so no prompt trains. That costs any model the same.
        return [Labelled("new", x.data) for x in images[turn * TASK_IMAGES :][:TASK_IMAGES]]

    yield "First edit", seconds(lambda: client.edit(rename={"random1 9": "first"}))
    yield "Correct", median(lambda n: client.correct(images[-1 - n].data, f"random1 {20 + n}"))
    yield "Rename", median(lambda n: client.edit(rename={f"random1 {1 + n}": f"renamed {n}"}))
    yield "Drop a label", median(lambda n: client.edit(drop_labels=[f"random1 {4 + n}"]))
    yield f"Learn {TASK_IMAGES}", median(lambda n: client.learn(as_tar(task(n))))
    yield f"Classify {TASK_IMAGES}", median(lambda n: client.classify([x.data for x in task(n)]))
    yield "Roll back", median(lambda n: client.rollback())
    yield "Diff", median(lambda n: client.diff(2, 3))
    yield "Export", median(lambda n: client.export_version(export))


def print_edit_times(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA's train/ split gives a few real images. Times are in seconds."""
    images = read_split(data, "train")
    with (
        tempfile.TemporaryDirectory() as store,
        coen_server("--backbone", backbone, store=Path(store)) as server,
    ):
        for count, labels in SIZES:
            with Client(server.url, name := f"{count}-{labels}") as client:
                client.learn(as_tar(images[:2]))
                inflate(Model(store, name), count, labels)
                times = time_calls(client, images[2:], Path(store, "export"))
                cells = ", ".join(f"{call} {time:.2f}" for call, time in times)
                print(f"{count:,} images, {labels:,} labels: {cells}", flush=True)


if __name__ == "__main__":
    typer.run(print_edit_times)

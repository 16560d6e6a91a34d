"""How long each call takes on a small and on a large model, through the client."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

from benchmarks.harness import as_tar, coen_server, read_split, seconds
from benchmarks.inflate import inflate
from coen import Model
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client

SIZES = ((500, 10), (50_000, 100), (50_000, 1000))
"""Images and labels."""


def time_calls(client: Client, photos: list[bytes], export: Path) -> None:
    calls: dict[str, Callable[[int], object]] = {
        "correct": lambda n: client.correct(photos[n], "random1 0"),
        "rename": lambda n: client.edit(rename={f"random1 {n + 1}": f"renamed {n}"}),
        "rollback": lambda n: client.rollback(),
        "classify": lambda n: client.classify(photos[n]),
        "versions": lambda n: client.versions(),
        "report": lambda n: client.version(),
        "diff": lambda n: client.diff(2, 3),
        "export": lambda n: client.export_version(export),
    }
    for name, call in calls.items():
        times = [seconds(partial(call, turn)) for turn in range(3)]
        print(f"  {name}: {statistics.median(times):.2f} s", flush=True)
    drop = seconds(lambda: client.edit(drop_labels=["random1 9"]))
    print(f"  drop a label, once: {drop:.2f} s", flush=True)


def main(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA's train/ split gives a few real images. Each time is the median of three."""
    images = read_split(data, "train")
    with (
        tempfile.TemporaryDirectory() as store,
        coen_server("--backbone", backbone, store=Path(store)) as server,
    ):
        for count, labels in SIZES:
            with Client(server.url, name := f"{count}-{labels}") as client:
                client.learn(as_tar(images[:2]))
                inflate(Model(store, name), count, labels)
                print(f"{count:,} images, {labels:,} labels")
                time_calls(client, [image.data for image in images[-3:]], Path(store, "export"))


if __name__ == "__main__":
    typer.run(main)

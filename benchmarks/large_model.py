"""How long each call takes on a small and on a large model, through the client."""

import hashlib
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import typer

from benchmarks.harness import as_tar, coen_server, read_split
from coen import Model
from coen.defaults import DEFAULT_BACKBONE
from coen.knowledge import UNPROMPTED, Knowledge
from coen.memory import Example, Memory
from coen.store.records import Draft
from coen.study import Candidate
from coen_client import Client

SIZES = ((500, 10), (50_000, 100), (50_000, 1000))
"""Images and labels."""


def inflate(model: Model, images: int, labels: int) -> None:
    """Adds random embeddings, since reading that many real images would take an hour."""
    parent = model.store.version(None)
    before = Knowledge.from_files(model.store.files(parent))
    generator, width = torch.Generator().manual_seed(0), before.memory.queries.shape[1]
    centres = torch.randn(labels, width, generator=generator)
    points = centres.repeat(images // labels, 1) + torch.randn(images, width, generator=generator)
    examples = [
        Example(f"{n}.jpg", hashlib.sha256(b"%d" % n).hexdigest(), f"label {n % labels}", "random")
        for n in range(images)
    ]
    added = Memory.of(examples, torch.full((images,), UNPROMPTED), points, points)
    learnt = before.adding(added, {}).settle(before)
    report = parent.report.model_copy(update={"assessment": learnt.assessment})
    names = [label.label for label in learnt.assessment.labels]
    facts = {**dict(parent), "task": "random", "labels": names, "report": report}
    model.activate(model.save(Candidate(Draft(**facts), learnt.files, model.store.active())))


def time_calls(client: Client, photos: list[bytes], export: Path) -> None:
    calls: dict[str, Callable[[int], object]] = {
        "correct": lambda n: client.correct(photos[n], "label 0"),
        "rename": lambda n: client.edit(rename={f"label {n + 1}": f"renamed {n}"}),
        "rollback": lambda n: client.rollback(),
        "classify": lambda n: client.classify(photos[n]),
        "versions": lambda n: client.versions(),
        "report": lambda n: client.version(),
        "diff": lambda n: client.diff(2, 3),
        "export": lambda n: client.export_version(export),
    }
    for name, call in calls.items():
        seconds = []
        for turn in range(3):
            started = time.perf_counter()
            call(turn)
            seconds.append(time.perf_counter() - started)
        print(f"  {name}: {statistics.median(seconds):.2f} s", flush=True)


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

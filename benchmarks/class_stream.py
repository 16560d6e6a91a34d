"""Accuracy and calibration after a stream of tasks that each bring new classes."""

from itertools import groupby, islice
from pathlib import Path

import typer

from benchmarks.harness import Labelled, as_tar, coen_server, read_split
from benchmarks.quality import ask, summary
from coen.defaults import DEFAULT_BACKBONE
from coen.splits import Split
from coen_client import Client


def first_of_each(source: Path, split: Split, most: int | None) -> list[Labelled]:
    by_label = groupby(read_split(source, split), lambda image: image.label)
    return [image for _, images in by_label for image in islice(images, most)]


def main(
    tasks: list[Path],
    train: int | None = None,
    test: int | None = None,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """Each of TASKS has train/ and test/. --train and --test cap the images of each class."""
    with coen_server("--backbone", backbone) as server, Client(server.url) as client:
        print(client.health())
        for source in tasks:
            task = client.learn(as_tar(first_of_each(source, "train", train)))
            assert task.report is not None
            passed = task.report.transfer.passed
            print(f"{source.name}: ToP passed: {passed}, live: {task.activated}", flush=True)
        answers = ask(client, [x for source in tasks for x in first_of_each(source, "test", test)])
        print(summary(answers, client.version()))


if __name__ == "__main__":
    typer.run(main)

"""What a version says of itself, beside what its test images say; what a test set costs."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median

import typer

from benchmarks.harness import Labelled, read_split, seconds
from benchmarks.in_process import (
    CachingBackbone,
    accuracy,
    archive_of,
    ask,
    drawn,
    find_domains,
    new_model,
    teach,
)
from coen import Backbone, Model
from coen.defaults import DEFAULT_BACKBONE

FIRST_IMAGES = 10
LEAST_SURE = 90
PRECISION = 0.97
TEST_IMAGES = 1000


def figure(value: float | None, margin: float | None, sign: str = "") -> str:
    return "none" if value is None else f"{100 * value:{sign}.1f} ± {100 * (margin or 0):.1f}"


def by_label(model: Model, test: Sequence[Labelled], version: int) -> float:
    """The mean over labels, as in a report."""
    own = ([x for x in test if x.label == label] for label in sorted({x.label for x in test}))
    return fmean(accuracy(ask(model, images, version), images) for images in own)


def accepted(model: Model, images: Sequence[Labelled], version: int) -> str:
    answers = zip(ask(model, images, version), images, strict=True)
    right = [answer.label == image.label for answer, image in answers if answer.accept]
    return f"{len(right) / len(images):.0%} accepted" + (
        f", {fmean(right):.1%} right" if right else ""
    )


def print_domain(
    name: str, backbone: Backbone, train: list[Labelled], test: list[Labelled]
) -> None:
    """Teaches a few photos a label, then those that it is least sure of, and then the rest."""
    first = drawn(train, FIRST_IMAGES, seed=0)
    rest, before = [image for image in train if image not in first], None
    with new_model(backbone) as model:
        for step in ("first", "least sure", "the rest"):
            if step == "least sure":
                sureness = dict(zip(rest, ask(model, rest), strict=True))
                rest.sort(key=lambda image: sureness[image].confidence)
            images = {"first": first, "least sure": rest[:LEAST_SURE]}.get(step, rest[LEAST_SURE:])
            result = teach(model, images)
            said, true = result.report.assessment, by_label(model, test, result.version)
            cells = [name, step, figure(said.accuracy, said.margin), f"{100 * true:.1f}"]
            if before is not None:
                cells += [
                    figure(said.change, said.change_margin, "+"),
                    f"{100 * (true - before):+.1f}",
                ]
            print("|", " | ".join(cells), "|", result.report.held_back or "", flush=True)
            before, version = true, model.rollback(result.version)

        model.update_settings(precision=PRECISION)
        print(f"{name}, with no test set: {accepted(model, test, version)}")
        with archive_of(test[::2]) as half:
            model.add_test_images(half)
        print(
            f"{name}, with half as a test set: {accepted(model, test[1::2], version)}", flush=True
        )


def print_times(backbone: Backbone, train: list[Labelled], tests: list[Labelled]) -> None:
    """Times tasks on a model with no test set and on one with it, in turns."""
    shuffled = random.Random(0).sample(train, len(train))
    small = [shuffled[start : start + 10] for start in (200, 210, 220)]
    with new_model(backbone) as plain, new_model(backbone) as tested, archive_of(tests) as archive:
        adding = seconds(partial(tested.add_test_images, archive))
        print(f"Adding {len(tests):,} test images to a model with no version: {adding:.1f} s")
        for name, tasks in (("trains a prompt", [shuffled[:200]]), ("trains none", small)):
            times = [[seconds(partial(teach, x, task)) for x in (plain, tested)] for task in tasks]
            without, with_it = map(median, zip(*times, strict=True))
            print(f"A task that {name}: {without:.1f} s, and {with_it:.1f} s with the test set")


def main(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA holds an archive for each domain."""
    vit, domains = CachingBackbone(backbone), find_domains(data)
    print("| Domain | Task | Reported | On test/ | Reported change | On test/ |")
    for name, archive in domains.items():
        vit.tokens = {}
        print_domain(name, vit, read_split(archive, "train"), read_split(archive, "test"))
    del vit
    train, test = (
        [x for path in domains.values() for x in read_split(path, split)]
        for split in ("train", "test")
    )
    print_times(Backbone(backbone), train, random.Random(0).sample(test, TEST_IMAGES))


if __name__ == "__main__":
    typer.run(main)

"""How the heads do with small labels, untaught classes and a change of camera; what edits cost."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import typer
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Labelled, read_split
from benchmarks.in_process import (
    CachingBackbone,
    accuracy,
    ask,
    drawn,
    find_domains,
    new_model,
    teach,
)
from benchmarks.large_model import print_edit_times
from coen import Backbone
from coen.defaults import DEFAULT_BACKBONE
from coen.inference import Prediction

DRAWS = 3
"""Of the few photos that a label is taught with."""
FOREIGN_IMAGES = 30
"""From each other domain."""

type Figures = Iterator[tuple[str, float]]


def flagged(answers: Sequence[Prediction]) -> float:
    return fmean(answer.unknown for answer in answers)


def late_quarters(
    backbone: Backbone, train: list[Labelled], test: list[Labelled], foreign: list[Labelled]
) -> Figures:
    """Each quarter of the labels in turn is first untaught, and then taught with one photo each."""
    labels = sorted({image.label for image in train})
    for late in (labels[quarter::4] for quarter in range(4)):
        old, new = ([x for x in test if (x.label in late) == is_late] for is_late in (False, True))
        with new_model(backbone) as model:
            teach(model, [image for image in train if image.label not in late])
            taught, untaught = ask(model, old), ask(model, new)
            scores = [answer.familiarity for answer in taught + untaught]
            yield "Untaught quarter: AUROC", roc_auc_score([1] * len(old) + [0] * len(new), scores)
            yield "Untaught quarter: flagged", flagged(untaught)
            yield "Taught classes: flagged", flagged(taught)
            yield "Untaught domains: flagged", flagged(ask(model, foreign))
            for seed in range(DRAWS):
                version = teach(
                    model, drawn([x for x in train if x.label in late], 1, seed)
                ).version
                loss = accuracy(taught, old) - accuracy(ask(model, old, version), old)
                answers = ask(model, new, version)
                yield "A quarter with one photo: old labels' loss", loss
                yield "A quarter with one photo: their accuracy", accuracy(answers, new)
                yield "A quarter with one photo: flagged", flagged(answers)
                model.rollback(1)


def few_photos(backbone: Backbone, train: list[Labelled], test: list[Labelled]) -> Figures:
    for count in (1, 3):
        for seed in range(DRAWS):
            with new_model(backbone) as model:
                teach(model, drawn(train, count, seed))
                answers = ask(model, test)
            yield f"{count} a label: accuracy", accuracy(answers, test)
            yield f"{count} a label: mean confidence", fmean(x.confidence for x in answers)


def print_accuracies(domains: dict[str, Path], backbone: CachingBackbone) -> None:
    tests = {name: read_split(archive, "test") for name, archive in domains.items()}
    table: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, archive in domains.items():
        backbone.tokens, train, test = {}, read_split(archive, "train"), tests[name]
        others = (images for other, images in tests.items() if other != name)
        foreign = [x for images in others for x in random.Random(0).sample(images, FOREIGN_IMAGES)]
        for figures in (
            late_quarters(backbone, train, test, foreign),
            few_photos(backbone, train, test),
        ):
            for row, value in figures:
                table[row][name].append(100 * value)
    print(f"| Percent | {' | '.join(domains)} | Mean |")
    for row, columns in table.items():
        means = [fmean(values) for values in columns.values()]
        print(f"| {row} |", *(f"{mean:.1f} |" for mean in (*means, fmean(means))), flush=True)


def print_change_of_camera(catalogue: Path, photos: Path, backbone: Backbone) -> None:
    with new_model(backbone) as model:
        teach(model, read_split(catalogue, "train"))
        answers = ask(model, test := read_split(photos, "test"))
    print(f"Taught {catalogue.name}, asked about {photos.name}: {accuracy(answers, test):.1%}")


def main(data: Path, catalogue: Path, photos: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA holds an archive for each domain. CATALOGUE and PHOTOS show the same classes."""
    vit = CachingBackbone(backbone)
    print_accuracies(find_domains(data), vit)
    print_change_of_camera(catalogue, photos, vit)
    del vit
    print_edit_times(photos, backbone)


if __name__ == "__main__":
    typer.run(main)

"""A version's score on the test set, and its change from the parent."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from coen.store.examples import read_examples
from coen.store.records import Files, Lineage, Manifest
from coen.testset.store import Answers, KeptImage
from coen_schema.report import LabelScore, TestScore


class Mark(NamedTuple):
    truth: str
    predicted: str
    confidence: float

    @property
    def is_right(self) -> bool:
        return self.truth == self.predicted


@dataclass(frozen=True)
class Marks:
    """One version's answers beside the right ones."""

    labels: list[str]
    by_image: dict[str, Mark]
    taught: int
    unknown_labels: set[str]

    @staticmethod
    def of(
        labels: list[str], lineage: Lineage, files: Files, images: Sequence[KeptImage], own: Answers
    ) -> Marks:
        hashes, known = {example.sha256 for example in read_examples(files)}, set(labels)
        by_image, taught, unknown = {}, 0, set()
        for image, label in current_labels(images, labels, lineage).items():
            if image.sha256 in hashes:
                taught += 1
            elif label in known:
                by_image[image.id] = Mark(label, *own.by_image[image.id])
            else:
                unknown.add(label)
        return Marks(labels, by_image, taught, unknown)


def current_labels(
    images: Sequence[KeptImage], labels: Sequence[str], lineage: Lineage
) -> dict[KeptImage, str]:
    """Returns the images that a version has not dropped, each with its label's name there."""
    known, dropped, found = set(labels), set(lineage.dropped_tests), {}
    for image in (image for image in images if image.id not in dropped):
        label = image.label
        for rename in lineage.renames:
            # A name can be used again after a rename, and then means the new label.
            if rename.time > image.added or label not in known:
                label = rename.names.get(label, label)
        found[image] = label
    return found


def live_labels(images: Sequence[KeptImage], active: Manifest | None) -> dict[KeptImage, str]:
    """`current_labels` for the active version. Before there is one, they are as they were sent."""
    return current_labels(images, active.labels if active else [], active or Lineage())


def score(marks: Marks, parent: Marks | None) -> TestScore:
    hits = {image: int(mark.is_right) for image, mark in marks.by_image.items()}
    before = parent.by_image if parent else {}
    changes = {
        image: hit - before[image].is_right for image, hit in hits.items() if image in before
    }
    label_hits, label_changes = (_by_label(values, marks) for values in (hits, changes))
    return TestScore(
        accuracy=_mean([*hits.values()]),
        margin=_margin([*hits.values()]),
        images=len(hits),
        taught=marks.taught,
        unknown_labels=sorted(marks.unknown_labels),
        untested_labels=[label for label in marks.labels if label not in label_hits],
        change=_mean([*changes.values()]),
        change_margin=_margin([*changes.values()]),
        labels=[
            LabelScore(
                label=x, images=len(own), accuracy=fmean(own), change=_mean(label_changes.get(x))
            )
            for x, own in sorted(label_hits.items())
        ],
    )


def _by_label(values: Mapping[str, int], marks: Marks) -> dict[str, list[int]]:
    found = defaultdict(list)
    for image, value in values.items():
        found[marks.by_image[image].truth].append(value)
    return dict(found)


def _mean(values: Sequence[int] | None) -> float | None:
    return round(fmean(values), 6) if values else None


def _margin(values: Sequence[int]) -> float | None:
    """Two standard errors, as if one more image had differed: 5 of 5 is no certainty."""
    if not values:
        return None
    mean = fmean(values)
    squares = sum(times * (value - mean) ** 2 for value, times in Counter(values).items())
    return round(min(2 * math.sqrt(squares + 1) / len(values), 1), 4)

"""What every recipe provides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from coen.reading import Slots
from coen.report import Assessment, Dropped, Outcome
from coen.task import Task

Files = Mapping[str, bytes]
"""A version's state by file name. Only its recipe knows what the files mean."""


class Classifier(Protocol):
    """One version, loaded for answering. Several threads may use it at once."""

    labels: list[str]
    unknown_below: float

    def choose(self, queries: Tensor) -> list[Slots]:
        """The prompts that are to read each image, as many for one as for another."""

    def classify(self, queries: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """From what they read, probabilities, `[images, labels]`, and familiarities, `[images]`."""


@dataclass(frozen=True)
class Learnt:
    files: Files
    assessment: Assessment
    old_confidence: Mapping[str, float]
    """`LabelReport.confidence` for the parent's images and labels, judged among those labels."""
    dropped: Dropped | None


class Recipe(Protocol):
    """`Model` calls `held` and `learn` once for each task, and `load` once for each version."""

    def held(self, parent: Files) -> dict[str, str]:
        """The label of each image that a version holds, by the image's hash."""

    def learn(self, parent: Files | None, task: Task) -> tuple[Learnt, Outcome]:
        """The next version. It must read the task's batches to the end."""

    def load(self, files: Files) -> Classifier: ...

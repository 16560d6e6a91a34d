"""What every recipe provides."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from coen.progress import Progress
from coen.prompt import Reader
from coen.report import Outcome
from coen.task import Batch
from coen.tokens import Tokens

Files = Mapping[str, bytes]
"""A version's state by file name. Only its recipe knows what the files mean."""


class Classifier(Protocol):
    """One version, loaded for answering. Several threads may use it at once."""

    labels: list[str]

    def classify(self, reader: Reader, tokens: Tokens) -> Tensor:
        """Probabilities, `[images, labels]`."""


@dataclass(frozen=True)
class Learnt:
    files: Files
    labels: list[str]
    pool_size: int
    outcome: Outcome


class Recipe(Protocol):
    """`Model` calls `held` and `learn` once for each task, and `load` once for each version."""

    def held(self, parent: Files) -> dict[str, str]:
        """The label of each image that a version holds, by the image's hash."""

    def learn(self, parent: Files | None, batches: Iterator[Batch], progress: Progress) -> Learnt:
        """The next version. It must read `batches` to the end."""

    def load(self, files: Files) -> Classifier: ...

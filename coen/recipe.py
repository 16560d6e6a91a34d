"""What every recipe provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from coen.errors import InvalidInputError
from coen.images import Pixels
from coen.reading import Slots
from coen.report import Assessment, Dropped, Outcome
from coen.task import Task

Files = Mapping[str, bytes]
"""A version's state by file name. Only its recipe knows what the files mean."""


class RecipeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = 0

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Checks each value, which may be given as text."""
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidInputError(
                f"The setting {problem['loc'][0]!r} cannot be {problem['input']!r} "
                f"({problem['msg']}). This recipe has: {', '.join(dict(self))}."
            ) from None


class Seen(NamedTuple):
    """The images that one classifier is asked about."""

    pixels: Sequence[Pixels]
    queries: Tensor
    features: Tensor
    """What the chosen prompts read: `[images, slots, width]`."""


class Classifier(Protocol):
    """One version, loaded for answering. Several threads may use it at once."""

    labels: list[str]
    unknown_below: float

    def choose(self, queries: Tensor) -> list[Slots]:
        """The read-only prompts that are to read each image, as many for one as for another."""

    def classify(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """Probabilities, `[images, labels]`, and familiarities, `[images]`."""


@dataclass(frozen=True)
class Learnt:
    files: Files
    assessment: Assessment
    old_confidence: Mapping[str, float]
    """`LabelReport.confidence` for the parent's images and labels, judged among those labels."""
    dropped: Dropped | None


class Recipe(Protocol):
    """`Model` calls `learn` once for each task, and `load` once for each version."""

    settings: Any
    """Its own kind of `RecipeSettings`. They shape learning; a version answers without them."""
    keeps_embeddings: bool
    """If so, its files hold a `Knowledge`, and it can be corrected and edited."""

    def learn(self, parent: Files | None, task: Task) -> tuple[Learnt, Outcome]:
        """The next version. It must read the task's batches to the end."""

    def load(self, files: Files) -> Classifier: ...

"""What every recipe provides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from coen.errors import InvalidInputError
from coen.evaluation.comparison import Comparison
from coen.inference import Predictor
from coen.store.records import Files
from coen.task import TaskLoader
from coen_schema.report import Assessment, Dropped, Outcome, Transfer

NO_NEW_IMAGES = Transfer(passed=None, reason="The task holds no new image.")


class RecipeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = 0

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Returns a copy with `changes`, which are validated and may be given as text."""
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidInputError(
                f"The setting {problem['loc'][0]!r} cannot be {problem['input']!r} "
                f"({problem['msg']}). This recipe has: {', '.join(dict(self))}."
            ) from None


@dataclass(frozen=True)
class FitResult:
    """A new version's files, and what the report and the guard need to know of it."""

    files: Files
    assessment: Assessment
    dropped: Dropped | None = None
    comparison: Comparison | None = None
    """With the parent, for the guard."""


class Recipe(Protocol):
    """`Model` calls `learn` once for each task, and `load` once for each version."""

    settings: Any
    """Its own kind of `RecipeSettings`. They shape learning; a version answers without them."""
    keeps_embeddings: bool
    """Whether its files hold a `ModelState`, so that it can be corrected and edited."""

    def learn(self, parent: Files | None, task: TaskLoader) -> tuple[FitResult, Outcome]:
        """Returns the next version. It must read the task's batches to the end."""

    def load(self, files: Files) -> Predictor: ...

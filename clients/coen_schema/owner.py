"""What a model's owner sets: its settings and its test set."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from coen_schema.base import Schema
from coen_schema.reading import Reading, Skipped
from coen_schema.report import Acceptance
from coen_schema.review import MAX_REVIEW_QUEUE

Precision = Annotated[
    float, Field(ge=0.5, lt=1, description="The share of accepted answers that must be right.")
]
MaxDrop = Annotated[
    float, Field(ge=0, le=1, description="A version that loses more on the test set is held.")
]
QueueSize = Annotated[
    int,
    Field(ge=0, le=MAX_REVIEW_QUEUE, description="How many images to keep for review. 0 is off."),
]
DEFAULT_MAX_DROP = 0.03


class SettingsChange(BaseModel):
    """Fields that are left out stay as they are. A null precision turns `accept` off."""

    model_config = ConfigDict(extra="forbid", strict=True)

    precision: Precision | None = None
    max_drop: MaxDrop = DEFAULT_MAX_DROP
    review_queue: QueueSize = 0


class ModelSettings(Schema):
    precision: Precision | None
    max_drop: MaxDrop
    review_queue: QueueSize = 0
    acceptance: Acceptance | None = Field(
        description="What `precision` means for the live version."
    )


class TestSetSummary(Schema):
    """The test set, less what the active version has dropped. The store keeps its pixels."""

    __test__ = False  # For pytest, which would take the name for a test's.

    images: int
    labels: dict[str, int] = Field(description="The images of each label.")
    dropped: int = Field(description="Images that were dropped, and are kept until a purge.")


class TestSetAddition(Schema):
    __test__ = False

    images: int = Field(description="Added, or given another label.")
    already_held: int
    reading: Reading | None = None
    skipped: list[Skipped]

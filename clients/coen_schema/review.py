"""The review queue: the images that are most worth a person's label."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from coen_schema.answer import Score
from coen_schema.base import Schema

MAX_REVIEW_QUEUE = 5000

ImageId = Annotated[str, Field(max_length=64)]


class ReviewItem(Schema):
    id: str = Field(description="That of the classify result: the SHA-256 of the file.")
    label: str
    confidence: float
    top: list[Score] = Field(description="The likeliest labels, best first.")
    unknown: bool
    version: int = Field(description="That answered. Unless it is live, the above are estimates.")
    added: datetime
    proposed: str | None = Field(default=None, description="A review's label that is not live yet.")
    proposed_by: str | None = Field(default=None, description="The name of that review's key.")


class ReviewItems(Schema):
    size: int = Field(description="The most images that it holds. 0 is off.")
    items: list[ReviewItem] = Field(description="The most useful first, and proposed ones last.")


class Review(BaseModel):
    """What a person decided of some of the queue's images."""

    model_config = ConfigDict(extra="forbid")

    labels: dict[ImageId, str] = Field(default={}, description="The right label, by id.")
    dismiss: list[ImageId] = Field(default=[], description="Deleted, and not queued again.")
    new_label: bool = Field(default=False, description="A label spelt like another is meant.")

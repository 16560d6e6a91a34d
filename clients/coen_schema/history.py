"""How a model changed: the difference between two versions, and the events of its history."""

from datetime import datetime

from pydantic import Field

from coen_schema.base import Schema
from coen_schema.report import LabelReport


class LabelDiff(Schema):
    label: str
    a: LabelReport | None
    b: LabelReport | None


class Diff(Schema):
    """From version `a` to version `b`."""

    a: int
    b: int
    accuracy: tuple[float | None, float | None]
    pool_size: tuple[int, int]
    added_labels: list[str]
    removed_labels: list[str]
    added_images: int
    removed_images: int
    relabelled_images: int
    labels: list[LabelDiff]


class Event(Schema):
    time: datetime
    actor: str | None = Field(description="The name of the key that acted.")
    action: str = Field(
        description="submit, cancel or fail of a task; learn, correct, review, edit or import of a "
        "saved version; activate, rollback or remove."
    )
    version: int | None = None
    task: str | None = None

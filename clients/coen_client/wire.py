"""The JSON that the HTTP API sends and receives."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from coen_schema.answer import Neighbour, Score
from coen_schema.history import Event
from coen_schema.owner import TestSetAddition
from coen_schema.report import Kind, Report

SHA256 = r"^[0-9a-f]{64}$"
Number = Annotated[int, Field(ge=1, lt=2**31)]
Right = Literal["classify", "propose", "change"]
TaskState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Error(BaseModel):
    error: str = Field(description="What is wrong, and what to do.")


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    problem: str | None = Field(description="What fails in the background, or makes answers stale.")
    device: str
    engine: str
    backbone: str


class Rights(BaseModel):
    """What the request's key may do. A server without keys allows everything."""

    name: str | None
    right: Right
    models: list[str] | None = Field(description="Null is every model.")


class Prediction(Score):
    top: list[Score] = Field(description="The `top_k` likeliest labels, best first.")
    unknown: bool = Field(description="The image is like nothing that was taught.")
    familiarity: float = Field(description="How like the taught images it is, up to 1.")
    accept: bool | None = Field(
        default=None,
        description="It can be taken without a person's look. Null until a precision is set.",
    )
    id: str | None = Field(default=None, description="The file's SHA-256, as in the review queue.")
    neighbours: list[Neighbour] | None = Field(
        default=None, description="On request: the taught images that it is most like."
    )


class Classification(BaseModel):
    version: int
    results: list[Prediction | Error] = Field(description="One for each image, in the order sent.")
    stale: bool = Field(
        default=False,
        description="The replica could not read the active version or the keys, and used its last.",
    )
    notice: str | None = Field(default=None, description="Why nothing or little is accepted.")


class Task(BaseModel):
    id: str
    kind: Kind
    accepted: datetime
    state: TaskState
    progress: float = Field(description="From 0 to 1.")
    stage: str | None
    version: int | None
    activated: bool | None = Field(
        description="False if it was held back, or a rollback overtook it."
    )
    notice: str | None = Field(description="Why the version is not live, and how to activate it.")
    error: str | None
    report: Report | None
    test_set: TestSetAddition | None = Field(default=None, description="What it added to that.")

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class Tasks(BaseModel):
    tasks: list[Task]


class Parts(BaseModel):
    """The SHA-256 of each slice of an archive, in order."""

    model_config = ConfigDict(extra="forbid")

    parts: list[Annotated[str, Field(pattern=SHA256)]] = Field(min_length=1, max_length=1000)


class HeldParts(BaseModel):
    parts: list[str]


class Version(BaseModel):
    version: int
    parent: int | None
    labels: list[str]
    pool_size: int
    task: str
    recipe: str
    created: datetime
    kind: Kind
    images: int
    accuracy: float | None
    held_back: str | None


class VersionDetail(Version):
    backbone: str
    preprocessing: str | None = None
    engine: str
    report: Report


class Versions(BaseModel):
    active: int | None
    versions: list[Version]


class Rollback(BaseModel):
    # A misspelt field must not be taken for "go to the parent".
    model_config = ConfigDict(extra="forbid", strict=True)

    version: Number | None = Field(default=None, description="Default: the active one's parent.")


class Active(BaseModel):
    active: int


class Models(BaseModel):
    models: list[str]


class Prune(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    versions: list[Number] = []
    keep: int | None = Field(default=None, ge=0)


class Removed(BaseModel):
    versions: list[int]


class Image(BaseModel):
    name: str
    sha256: str
    label: str
    task: str


class Images(BaseModel):
    images: list[Image]


class History(BaseModel):
    events: list[Event]

"""The JSON that the HTTP API sends and receives."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

TaskState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Error(BaseModel):
    error: str = Field(description="What is wrong, and what to do.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    device: str
    engine: str
    backbone: str


class Score(BaseModel):
    label: str
    confidence: float


class Prediction(Score):
    top: list[Score] = Field(description="The `top_k` likeliest labels, best first.")


class Classification(BaseModel):
    version: int
    results: list[Prediction | Error] = Field(description="One for each image, in the order sent.")
    stale: bool = Field(
        default=False,
        description="The replica could not load the active version, and used the last one it had.",
    )


class Transfer(BaseModel):
    """ToP's decision. Risks are mean negative log-likelihoods of held-out images."""

    passed: bool | None = Field(description="Null where ToP did not run.")
    reason: str
    matched_entry: int | None
    pool_risk: float | None
    fresh_risk: float | None
    standard_error: float | None = Field(description="Of the paired difference of the risks.")
    key_distance: float | None = Field(description="At most 1 where the task is near the key.")


class Enhancement(BaseModel):
    sources: list[int] = Field(description="The entries that were merged.")
    weights: list[float]


class Skipped(BaseModel):
    name: str
    reason: str


class Report(BaseModel):
    transfer: Transfer
    enhancement: Enhancement | None
    trained_entry: int | None
    images: int = Field(description="Learnt by this task, the relabelled ones included.")
    already_held: int
    relabelled: int
    labels: list[str]
    new_labels: list[str]
    skipped: list[Skipped]
    seconds: float


class Task(BaseModel):
    id: str
    state: TaskState
    progress: float = Field(description="From 0 to 1.")
    stage: str | None
    version: int | None
    activated: bool | None = Field(description="False if a rollback overtook the task.")
    error: str | None
    report: Report | None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class Version(BaseModel):
    version: int
    parent: int | None
    labels: list[str]
    pool_size: int
    task: str
    recipe: str
    created: datetime


class Versions(BaseModel):
    active: int | None
    versions: list[Version]


class Rollback(BaseModel):
    # A misspelt field must not be taken for "go to the parent".
    model_config = ConfigDict(extra="forbid", strict=True)

    version: int | None = Field(
        default=None, ge=1, lt=2**31, description="By default, the active version's parent."
    )


class Active(BaseModel):
    active: int


class Models(BaseModel):
    models: list[str]

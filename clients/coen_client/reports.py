"""The report that comes with every version."""

from typing import Literal

from pydantic import BaseModel, Field

Kind = Literal["learn", "correct", "edit", "import"]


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


class LabelReport(BaseModel):
    label: str
    images: int
    judged: int = Field(description="Its images that neither prompt nor head was fitted on.")
    accuracy: float | None
    change: float | None = Field(description="In accuracy, from the parent.")
    confidence: float | None = Field(description="The mean probability that its images give it.")


class Confusion(BaseModel):
    label: str
    taken_for: str
    images: int


class Suspect(BaseModel):
    """A training image that looks mislabelled."""

    name: str
    sha256: str
    label: str
    looks_like: str
    confidence: float


class Takeover(BaseModel):
    """A new label that cannot be told from an old one."""

    new_label: str
    old_label: str
    share: float = Field(description="Of each label's images that go to the other, on average.")


class PoolEntry(BaseModel):
    id: int
    has_prompt: bool
    images: int
    labels: list[str]


class Assessment(BaseModel):
    """By cross-validation on the kept embeddings."""

    accuracy: float | None = Field(description="The mean over labels.")
    margin: float | None = Field(description="Two standard errors of `accuracy`.")
    change: float | None
    labels: list[LabelReport]
    confusions: list[Confusion]
    suspects: list[Suspect]
    takeovers: list[Takeover]
    caveats: list[str] = Field(description="Why accuracy on new images may differ.")
    pool: list[PoolEntry]


class Dropped(BaseModel):
    images: int
    versions: list[int] = Field(description="These still hold dropped images, until a purge.")
    prompts: list[int] = Field(description="Entries whose prompt was trained on some of them.")


class Report(BaseModel):
    kind: Kind
    transfer: Transfer
    enhancement: Enhancement | None
    trained_entry: int | None
    images: int = Field(description="Learnt by this task, the relabelled ones included.")
    already_held: int
    relabelled: int
    replace: bool
    labels: list[str]
    new_labels: list[str]
    skipped: list[Skipped]
    dropped: Dropped | None
    assessment: Assessment
    held_back: str | None = Field(description="Why the version was not to go live by itself.")
    seconds: float

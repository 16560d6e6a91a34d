"""What a task did. Every version keeps its report."""

from typing import Literal

from pydantic import BaseModel

Kind = Literal["learn", "correct", "edit", "import"]


class Skipped(BaseModel):
    name: str
    reason: str


class Transfer(BaseModel):
    """ToP's decision. Risks are mean negative log-likelihoods of held-out images."""

    passed: bool | None
    """None where ToP did not run."""
    reason: str
    matched_entry: int | None = None
    pool_risk: float | None = None
    fresh_risk: float | None = None
    standard_error: float | None = None
    """Of the paired difference between the two risks."""
    key_distance: float | None = None
    """From the task to the matched entry's key, as a share of the farthest that counts as near."""


class Enhancement(BaseModel):
    """The entries that were merged to start a new one, and their shares."""

    sources: list[int]
    weights: list[float]


class Outcome(BaseModel):
    """What the recipe did to the pool."""

    transfer: Transfer
    enhancement: Enhancement | None = None
    trained_entry: int | None = None


class LabelReport(BaseModel):
    label: str
    images: int
    judged: int
    """Its images that `accuracy` counts: no prompt was trained on them, and each was held out."""
    accuracy: float | None
    change: float | None = None
    """In accuracy, from the parent."""
    confidence: float | None
    """The mean probability of this label over all its images, each held out. The guard's figure."""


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
    """A new label that cannot be told from an old one, as a misspelt duplicate cannot."""

    new_label: str
    old_label: str
    share: float
    """Of each label's images that go to the other, averaged over the two."""


class PoolEntry(BaseModel):
    id: int
    has_prompt: bool
    images: int
    labels: list[str]


class Assessment(BaseModel):
    """How good a version is, by cross-validation on its kept embeddings."""

    accuracy: float | None
    """The mean over labels."""
    margin: float | None
    """Two standard errors of `accuracy`."""
    change: float | None = None
    labels: list[LabelReport]
    confusions: list[Confusion]
    suspects: list[Suspect]
    takeovers: list[Takeover]
    caveats: list[str]
    """Why accuracy on new images may differ."""
    pool: list[PoolEntry]


class Dropped(BaseModel):
    """Where data that a version dropped may still be."""

    images: int
    versions: list[int] = []
    """These still hold embeddings of dropped images, until they are purged."""
    prompts: list[int]
    """Entries of this version whose prompt was trained on some of the images."""


class Report(Outcome):
    kind: Kind
    images: int = 0
    """Learnt by this task, including those that moved from another label."""
    already_held: int = 0
    relabelled: int = 0
    replace: bool = False
    """Whether the task's images replaced the earlier ones of their labels."""
    labels: list[str] = []
    new_labels: list[str] = []
    skipped: list[Skipped] = []
    dropped: Dropped | None = None
    assessment: Assessment
    held_back: str | None = None
    """Why the version was not to go live by itself."""
    seconds: float = 0

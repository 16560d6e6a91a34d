"""What a task did. Every version keeps its report."""

from pydantic import BaseModel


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


class Report(Outcome):
    images: int
    """Learnt by this task, including those that moved from another label."""
    already_held: int
    relabelled: int
    labels: list[str]
    new_labels: list[str]
    skipped: list[Skipped]
    seconds: float

"""What a task did. Every version keeps its report."""

from typing import Literal

from pydantic import Field

from coen_schema.base import Schema
from coen_schema.reading import Reading, Skipped

Kind = Literal["learn", "correct", "review", "edit", "import", "test-set"]
TEACHING = ("learn", "correct", "review")
"""The kinds that bring images to learn."""


class Transfer(Schema):
    """ToP's decision. Risks are mean negative log-likelihoods of held-out images."""

    passed: bool | None = Field(description="Null where ToP did not run.")
    reason: str
    matched_entry: int | None = None
    pool_risk: float | None = None
    fresh_risk: float | None = None
    standard_error: float | None = Field(
        default=None, description="Of the paired difference between the two risks."
    )
    key_distance: float | None = Field(
        default=None, description="From the task to the matched entry's key. Up to 1 is near."
    )


class Enhancement(Schema):
    """The entries that were merged to start a new one, and their shares."""

    sources: list[int]
    weights: list[float]


class Outcome(Schema):
    """What the recipe did to the pool."""

    transfer: Transfer
    enhancement: Enhancement | None = None
    trained_entry: int | None = None


class LabelReport(Schema):
    label: str
    images: int
    judged: int = Field(
        description="Its images that `accuracy` counts: neither prompt nor head was fitted on them."
    )
    accuracy: float | None
    change: float | None = Field(default=None, description="From the parent, on the same images.")
    confidence: float | None = Field(
        description="The mean probability of this label over its images, each held out."
    )
    alike: bool = Field(
        default=False, description="Its photos seem to be of a few scenes, so `accuracy` flatters."
    )


class Confusion(Schema):
    label: str
    taken_for: str
    images: int


class Suspect(Schema):
    """A training image that looks mislabelled."""

    name: str
    sha256: str
    label: str
    looks_like: str
    confidence: float


class Takeover(Schema):
    """A new label that cannot be told from an old one, such as a misspelt duplicate."""

    new_label: str
    old_label: str
    share: float = Field(description="Of each label's images that go to the other, on average.")


class PoolEntry(Schema):
    id: int
    has_prompt: bool
    images: int
    labels: list[str]
    leaves_early: float = Field(
        default=0, description="The share of its held-out images that an early exit answers."
    )


class Assessment(Schema):
    """How good a version is, by cross-validation on its kept embeddings."""

    accuracy: float | None = Field(
        description="The mean over the judged labels. Where it is null, `caveats` says why."
    )
    margin: float | None = Field(description="How far off `accuracy` may be.")
    unjudged_labels: int = Field(default=0, description="How many labels `accuracy` leaves out.")
    change: float | None = Field(
        default=None,
        description="From the parent, on the same images of the labels that both have.",
    )
    change_margin: float | None = None
    labels: list[LabelReport]
    confusions: list[Confusion]
    suspects: list[Suspect]
    takeovers: list[Takeover]
    caveats: list[str] = Field(description="Why accuracy on new images may differ.")
    pool: list[PoolEntry]


class Dropped(Schema):
    """Where data that a version dropped may still be."""

    images: int
    versions: list[int] = Field(
        default=[], description="These still hold embeddings of dropped images, until a purge."
    )
    prompts: list[int] = Field(description="Entries whose prompt was trained on some of them.")


class LabelScore(Schema):
    label: str
    images: int
    accuracy: float
    change: float | None


class TestScore(Schema):
    """How a version does on the model's test set."""

    __test__ = False  # For pytest, which would take the name for a test's.

    accuracy: float | None = Field(description="The share of `images` that it answers rightly.")
    margin: float | None = Field(description="Two standard errors of `accuracy`.")
    images: int = Field(description="The test images whose label it knows, less those `taught`.")
    taught: int = Field(description="Left out, since the version was taught these very files.")
    unknown_labels: list[str] = Field(description="Their test images are left out.")
    untested_labels: list[str] = Field(description="The version's labels that have no test image.")
    change: float | None = Field(description="From the parent, on the images that both score.")
    change_margin: float | None = Field(description="Two paired standard errors of `change`.")
    labels: list[LabelScore]


class Acceptance(Schema):
    """Which of a version's answers get `accept`, at the precision that its owner asked for."""

    precision: float
    threshold: float | None = Field(description="The least confidence. Null accepts nothing.")
    share: float = Field(description="Of the evidence, what reaches the threshold.")
    images: int = Field(description="The evidence: test images, or else held-out taught ones.")
    excluded_labels: list[str] = Field(description="They lack evidence, and are never accepted.")
    notice: str | None = Field(description="Why nothing or not every label is accepted.")


class Report(Outcome):
    kind: Kind
    images: int = Field(default=0, description="Learnt by this task, the relabelled ones included.")
    already_held: int = 0
    relabelled: int = 0
    replace: bool = Field(
        default=False, description="The task's images replaced the earlier ones of their labels."
    )
    labels: list[str] = Field(default=[], description="The labels of the task's images.")
    new_labels: list[str] = Field(default=[], description="The labels that the parent lacks.")
    reading: Reading | None = None
    skipped: list[Skipped] = Field(default=[])
    dropped: Dropped | None = None
    dropped_test_images: int = Field(default=0, description="Their pixels stay until a purge.")
    assessment: Assessment
    test: TestScore | None = Field(default=None, description="On the test set as it was then.")
    acceptance: Acceptance | None = Field(default=None, description="At the precision set then.")
    held_back: str | None = Field(
        default=None, description="Why the version was not to go live by itself."
    )
    seconds: float = 0

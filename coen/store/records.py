"""The JSON records of the store."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import reduce
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from coen.errors import DamagedStoreError
from coen_schema.report import Kind, Report

type Files = Mapping[str, bytes]
"""A version's state by file name. Only its recipe knows what the files mean."""
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Action = Literal["activate", "rollback"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("format",):
                raise DamagedStoreError("A later CoEn wrote this store. Upgrade CoEn.") from error
            raise DamagedStoreError(
                f"A {cls.__name__} in the store is damaged ({problem['msg']}). "
                "Restore it from a backup, or roll back to another version."
            ) from error


class BackboneRecord(BaseModel):
    """Everything that decides which features an image gets."""

    model_config = ConfigDict(frozen=True)

    name: str
    weights_sha256: Digest
    preprocessing: str
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def matches(self, other: BackboneRecord) -> bool:
        return self.model_dump(exclude={"name"}) == other.model_dump(exclude={"name"})

    def __str__(self) -> str:
        weights = self.weights_sha256[:12]
        return f"{self.name} at {self.size} px (weights {weights}, {self.preprocessing})"


class Stamp(BaseModel):
    """Who did something, and when."""

    actor: str | None
    """The key's name, where a key was used."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Tag(Record):
    """Names a version."""

    version: int
    manifest_sha256: Digest


class Registration(Tag):
    """Gives a manifest its number. It outlives the version, so the number is never reused."""

    task: str
    kind: Kind
    saved: Stamp
    removed: Stamp | None = None
    parent: int | None = None
    """Set as it is removed, since its manifest then goes."""


class Pointer(Tag):
    """Names a model's active version."""

    generation: int
    """Rises with every move, so that going 3, 2, 3 does not look like standing still."""
    action: Action
    moved: Stamp


class Rename(BaseModel):
    time: datetime
    names: dict[str, str]


class Lineage(Record):
    """The edits of a version and its ancestors, by which a label outlasts its names."""

    renames: list[Rename] = Field(default_factory=list)
    dropped_tests: list[str] = Field(default_factory=list)
    """The ids of test images."""

    def names_for(
        self, labels: Iterable[str], other: Lineage, own: Collection[str]
    ) -> dict[str, str]:
        """Returns what another version's `labels` are called in this one, which has `own`."""
        since = [x.names for x in self.renames if x not in other.renames]
        apart = [x.names for x in other.renames if x not in self.renames]

        def renamed(label: str, steps: Iterable[Mapping[str, str]]) -> str:
            return reduce(lambda name, names: names.get(name, name), steps, label)

        # A name that only the other's branch gave is undone first, unless it was a merge's.
        undoing = [{new: old for old, new in names.items()} for names in reversed(apart)]
        found = {}
        for label in labels:
            names = (renamed(label, since), renamed(label, undoing + since))
            found[label] = next((name for name in names if name in own), names[0])
        return found


class Draft(Lineage):
    """What the learner knows of a version before the store has numbered it."""

    task: str
    created: datetime
    recipe: str
    backbone: BackboneRecord
    engine: str
    labels: list[str]
    pool_size: int
    report: Report


class Manifest(Draft):
    """One immutable version."""

    version: int
    parent: int | None
    parent_generation: int
    """The pointer's generation when learning began. The version goes live only from there."""
    files: dict[str, Digest]

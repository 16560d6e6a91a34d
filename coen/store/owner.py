"""The small record of what a model's owner has set. Every request reads it, beside the pointer."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from coen.store.records import Record
from coen.store.versions import Versions
from coen_schema.owner import DEFAULT_MAX_DROP


class Split(BaseModel):
    """A version that gets a share of a server's traffic, or a copy of it."""

    model_config = ConfigDict(frozen=True)

    id: str
    since: datetime
    version: int
    share: float | None
    shadow: bool


class OwnerRecord(Record):
    precision: float | None = None
    max_drop: float = DEFAULT_MAX_DROP
    review_queue: int = 0
    traffic: Split | None = None
    test_index: str | None = None
    """The name of the test set's list of images. It changes whenever the list does."""


def read_owner(versions: Versions) -> OwnerRecord:
    data = versions.storage.read(_key(versions))
    return OwnerRecord.from_bytes(data) if data else OwnerRecord()


def update_owner(versions: Versions, **changes: object) -> None:
    """Call it with the model's lock held."""
    seen = versions.storage.read(_key(versions))
    changed = (OwnerRecord.from_bytes(seen) if seen else OwnerRecord()).model_copy(update=changes)
    versions.swap(_key(versions), seen, changed.to_bytes())


def _key(versions: Versions) -> str:
    return f"{versions.prefix}/owner/settings.json"

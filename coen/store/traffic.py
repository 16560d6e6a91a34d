"""A split's counts. Each process writes its own, whole, so writing twice counts nothing twice."""

import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from coen.store.owner import Split, read_owner, update_owner
from coen.store.records import Record
from coen.store.versions import Versions
from coen_schema.traffic import Answered, Disagreement, Traffic, TrafficChange

LISTED = 20

type Pair = tuple[int, str | None, str | None]
"""The live version, its label, and the tried version's. Both labels are None if they agree."""


@dataclass
class Counts:
    """The first two are by the version that answered."""

    requests: Counter[int] = field(default_factory=Counter)
    images: Counter[int] = field(default_factory=Counter)
    pairs: Counter[Pair] = field(default_factory=Counter)

    def add(self, other: Counts) -> None:
        self.requests.update(other.requests)
        self.images.update(other.images)
        self.pairs.update(other.pairs)


class _CountsRecord(Record):
    requests: dict[int, int]
    images: dict[int, int]
    pairs: list[tuple[Pair, int]]


def set_split(versions: Versions, change: TrafficChange | None) -> None:
    """Replaces or ends the split, and deletes the last one's counts. Call it with the lock held."""
    split = change and Split(**dict(change), id=uuid.uuid4().hex, since=datetime.now(UTC))
    update_owner(versions, traffic=split)
    for name in versions.storage.files(_folder(versions)):
        versions.storage.delete(f"{_folder(versions)}/{name}")


def end_if_void(versions: Versions) -> None:
    """Ends a split whose version has gone live or been removed. It must not come back later."""
    if read_owner(versions).traffic:
        with versions.lock():
            kept = {x.version for x in versions.registrations() if not x.removed}
            split = read_owner(versions).traffic
            if split and split.version not in kept - {versions.active().version}:
                set_split(versions, None)


def write_counts(versions: Versions, split_id: str, writer: str, counts: Counts) -> bool:
    """Returns False, and writes nothing, if that split has ended."""
    record = _CountsRecord(
        requests=counts.requests, images=counts.images, pairs=list(counts.pairs.items())
    )
    with versions.lock():
        if not ((split := read_owner(versions).traffic) and split.id == split_id):
            return False
        versions.storage.write(f"{_folder(versions)}/{split_id}-{writer}.json", record.to_bytes())
    return True


def read_traffic(versions: Versions) -> Traffic:
    live, split, counts = versions.active().version, read_owner(versions).traffic, Counts()
    if not split:
        return Traffic(live=live)
    for name in versions.storage.files(_folder(versions)):
        if name.startswith(split.id) and (
            data := versions.storage.read(f"{_folder(versions)}/{name}")
        ):
            x = _CountsRecord.from_bytes(data)
            counts.add(Counts(Counter(x.requests), Counter(x.images), Counter(dict(x.pairs))))
    pairs = Counter({key[1:]: n for key, n in counts.pairs.items() if key[0] == live})
    compared, agreed = pairs.total(), pairs.pop((None, None), 0)
    return Traffic(
        **dict(split),
        live=live,
        answered=[
            Answered(version=version, requests=requests, images=counts.images[version])
            for version, requests in sorted(counts.requests.items())
        ],
        compared=compared,
        agreement=round(agreed / compared, 4) if compared else None,
        disagreements=[
            Disagreement(live=ours or "", tried=theirs or "", images=n)
            for (ours, theirs), n in pairs.most_common(LISTED)
        ],
    )


def _folder(versions: Versions) -> str:
    return f"{versions.prefix}/traffic"

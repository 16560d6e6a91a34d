"""The records of which images a version holds, and which it has dropped."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachetools import LRUCache, cached

from coen.store.blobs import digest_of
from coen.store.records import Files, Record

CACHED_EXAMPLES = 500_000
"""Versions share most of their shards, so a process reads each once."""
_DROPPED = "dropped.json"


class Example(NamedTuple):
    """A taught image, without its pixels."""

    name: str
    sha256: str
    label: str
    task: str


class _Shard(Record):
    examples: list[Example]


class _DroppedRecord(Record):
    fingerprints: list[str]


def example_files(examples: Sequence[Example]) -> dict[str, bytes]:
    """Returns one shard for each task, so that a version shares every shard it did not change."""
    by_task = defaultdict(list)
    for example in examples:
        by_task[example.task].append(example)
    return {f"memory/{task}.json": shard_bytes(own) for task, own in by_task.items()}


def shard_bytes(examples: list[Example]) -> bytes:
    return _Shard(examples=examples).to_bytes()


def read_examples(files: Files) -> list[Example]:
    return [example for name in shard_names(files) for example in read_shard(files, name)]


@cached(LRUCache(CACHED_EXAMPLES, len), key=digest_of, lock=threading.Lock())
def read_shard(files: Files, name: str) -> Sequence[Example]:
    return _Shard.from_bytes(files[name]).examples


@cached(LRUCache(CACHED_EXAMPLES, len), key=digest_of, lock=threading.Lock())
def shard_fingerprints(files: Files, name: str) -> frozenset[str]:
    return frozenset(map(fingerprint, read_shard(files, name)))


def shard_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("memory/") and name.endswith(".json")]


def fingerprint(example: Example) -> str:
    return fingerprint_of(example.sha256)


def fingerprint_of(sha256: str) -> str:
    """Returns a short hash by which a purge finds an image. It is not the file's own hash."""
    return hashlib.sha256(sha256.encode()).hexdigest()[:16]


def dropped_file(fingerprints: Iterable[str]) -> dict[str, bytes]:
    return {_DROPPED: _DroppedRecord(fingerprints=sorted(fingerprints)).to_bytes()}


def read_dropped(files: Files) -> frozenset[str]:
    """Returns the fingerprints of the images that this version or an ancestor dropped."""
    if _DROPPED not in files:  # A recipe that keeps no embeddings drops none.
        return frozenset()
    return frozenset(_DroppedRecord.from_bytes(files[_DROPPED]).fingerprints)

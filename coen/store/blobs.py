"""Immutable files, named by their SHA-256 and checked against it at every read."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from coen.errors import DamagedStoreError
from coen.store.records import Files
from coen.store.storage import Storage


class Blobs:
    def __init__(self, storage: Storage, prefix: str) -> None:
        self._storage = storage
        self._prefix = prefix

    def write(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if self._storage.read(key := f"{self._prefix}/{digest}") != data:
            self._storage.write(key, data)
            if self._storage.read(key) not in (data, None):  # None: swept, and written again later.
                raise DamagedStoreError(f"The store did not keep {key} as written. Check its disk.")
        return digest

    def read(self, digest: str) -> bytes:
        data = self._storage.read(key := f"{self._prefix}/{digest}")
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            raise DamagedStoreError(
                f"The store's file {key} is missing or damaged. "
                "Restore it from a backup, or roll back to another version."
            )
        return data

    def named(self, digests: Mapping[str, str]) -> StoredFiles:
        return StoredFiles(self, digests)

    def digests(self) -> set[str]:
        return set(self._storage.files(self._prefix))

    def delete(self, digest: str) -> None:
        self._storage.delete(f"{self._prefix}/{digest}")


class StoredFiles(Mapping[str, bytes]):
    """Files by name. One that the store has is held as its digest, and read when asked for."""

    def __init__(self, blobs: Blobs, contents: Mapping[str, str | bytes]) -> None:
        self.blobs = blobs
        self.contents = contents

    def __getitem__(self, name: str) -> bytes:
        content = self.contents[name]
        return self.blobs.read(content) if isinstance(content, str) else content

    def __contains__(self, name: object) -> bool:
        return name in self.contents

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)


class Unchanged(NamedTuple):
    """Stands for a file of the parent version, by its name there."""

    name: str


def derive(parent: Files, files: Mapping[str, bytes | Unchanged]) -> Files:
    """Returns `files`, of which the unchanged ones are neither read nor written again."""
    if not isinstance(parent, StoredFiles):
        return {name: x if isinstance(x, bytes) else parent[x.name] for name, x in files.items()}
    own = {
        name: x if isinstance(x, bytes) else parent.contents[x.name] for name, x in files.items()
    }
    return StoredFiles(parent.blobs, own)


def stored_digest(files: Files, name: str) -> str | None:
    """Returns a file's digest if the store already has the file."""
    content = files.contents[name] if isinstance(files, StoredFiles) else None
    return content if isinstance(content, str) else None


def digest_of(files: Files, name: str) -> str:
    return stored_digest(files, name) or hashlib.sha256(files[name]).hexdigest()

"""Immutable files, named by their SHA-256 and checked against it at every read."""

import hashlib
from collections.abc import Iterator, Mapping

from coen.errors import DamagedStoreError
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

    def named(self, digests: Mapping[str, str]) -> Mapping[str, bytes]:
        """Files by name, each read when it is asked for."""
        return _Named(self, digests)

    def digests(self) -> set[str]:
        return set(self._storage.files(self._prefix))

    def delete(self, digest: str) -> None:
        self._storage.delete(f"{self._prefix}/{digest}")


class _Named(Mapping[str, bytes]):
    def __init__(self, blobs: Blobs, digests: Mapping[str, str]) -> None:
        self._blobs = blobs
        self._digests = digests

    def __getitem__(self, name: str) -> bytes:
        return self._blobs.read(self._digests[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)

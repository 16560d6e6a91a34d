"""The few operations that the store needs from a disk, or from object storage."""

from contextlib import AbstractContextManager
from typing import IO, NamedTuple, Protocol


class Stat(NamedTuple):
    size: int
    modified: float
    """Seconds since the epoch."""


class Storage(Protocol):
    """Keys are `/`-separated. A write is durable on return, and appears whole or not at all."""

    location: str

    def check(self) -> None:
        """Refuses a store on which `swap` would not be safe."""

    def read(self, key: str) -> bytes | None:
        """The contents, or None if there is no such key."""

    def open(self, key: str) -> IO[bytes]:
        """A seekable stream, for what is too large to read at once."""

    def write(self, key: str, data: bytes | IO[bytes]) -> None: ...

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        """Writes only if the key holds `expected`, where None means that it does not exist.

        It is for small records, and works on a full disk.
        """

    def files(self, prefix: str) -> dict[str, Stat]:
        """The files directly under `prefix`, by name."""

    def folders(self, prefix: str) -> list[str]: ...

    def delete(self, key: str) -> None:
        """Deletes the key, if it exists."""

    def erase_history(self, prefix: str) -> None:
        """Deletes any earlier contents that the store itself keeps of the keys under `prefix`."""

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """A lock against other threads, processes and machines, for work of a few seconds."""

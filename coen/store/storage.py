"""The few operations that the store needs from a disk, or from object storage."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from filelock import FileLock


class Storage(Protocol):
    """Keys are `/`-separated. A write is durable on return, and appears whole or not at all."""

    def read(self, key: str) -> bytes | None:
        """The contents, or None if there is no such key."""

    def open(self, key: str) -> IO[bytes]:
        """A seekable stream, for what is too large to read at once."""

    def write(self, key: str, data: bytes | IO[bytes]) -> None: ...

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        """Writes only if the key holds `expected`, where None means that it does not exist."""

    def names(self, prefix: str) -> list[str]:
        """The names directly under `prefix`."""

    def delete(self, key: str) -> None: ...


class FolderStorage:
    """Storage in a folder, safe to share between threads and processes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._scratch = root / "scratch"

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, key: str) -> IO[bytes]:
        return (self.root / key).open("rb")

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        with self._staged(data) as staged:
            self._publish(staged, key)

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        with self._staged(data) as staged, FileLock(self.root / "swap.lock"):
            if self.read(key) != expected:
                return False
            self._publish(staged, key)
            return True

    def names(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.root / prefix).glob("[!.]*"))

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def clear_scratch(self) -> None:
        """Removes the half-written files of a crash, which may hold uploaded images."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._scratch)

    @contextmanager
    def _staged(self, data: bytes | IO[bytes]) -> Iterator[Path]:
        _make_folder(self._scratch)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            path = Path(folder, "staged")
            with path.open("wb") as file:
                if isinstance(data, bytes):
                    file.write(data)
                else:
                    shutil.copyfileobj(data, file)
                file.flush()
                os.fsync(file.fileno())
            yield path

    def _publish(self, staged: Path, key: str) -> None:
        path = self.root / key
        _make_folder(path.parent)
        staged.replace(path)
        _sync_folder(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

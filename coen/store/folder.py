"""Storage in a folder, safe to share between threads and processes."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from coen.errors import is_disk_full
from coen.store.storage import Stat

RESERVE_BYTES = 4 * 2**20
"""Room that the store holds back, so that a pointer can move and a task end on a full disk."""
_RESERVE_STEP = 16 * 2**10


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)
        self._scratch = root / "scratch"
        self._reserve = root / "reserve"

    def check(self) -> None:
        """A folder swaps under a file lock."""

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, key: str) -> IO[bytes]:
        return (self.root / key).open("rb")

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        self._fill_reserve()
        with self._staged(data) as staged:
            self._publish(staged, key)

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        while True:
            try:
                with self._staged(data) as staged, self.exclusive("swap"):
                    if self.read(key) != expected:
                        return False
                    self._publish(staged, key)
                    return True
            except OSError as error:
                if not (is_disk_full(error) and (spare := self._reserved())):
                    raise
                os.truncate(self._reserve, max(0, spare - _RESERVE_STEP))

    def files(self, prefix: str) -> dict[str, Stat]:
        found = {}
        for entry in self._entries(prefix):
            with suppress(FileNotFoundError):  # Deleted since it was listed.
                if entry.is_file():
                    found[entry.name] = Stat(entry.stat().st_size, entry.stat().st_mtime)
        return found

    def folders(self, prefix: str) -> list[str]:
        return [entry.name for entry in self._entries(prefix) if entry.is_dir()]

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def erase_history(self, prefix: str) -> None:
        """A folder keeps none."""

    def exclusive(self, name: str) -> FileLock:
        return FileLock(self.root / "locks" / name, poll_interval=0.005)

    def clear_scratch(self) -> None:
        """Removes the half-written files of a crash, which may hold uploaded images."""
        for name in self.files("scratch"):
            self.delete(f"scratch/{name}")

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / prefix) as entries:
                visible = [entry for entry in entries if not entry.name.startswith(".")]
        except FileNotFoundError:
            return []
        return sorted(visible, key=lambda entry: entry.name)

    def _reserved(self) -> int:
        return self._reserve.stat().st_size if self._reserve.exists() else 0

    def _fill_reserve(self) -> None:
        if (missing := RESERVE_BYTES - self._reserved()) > 0:
            _make_folder(self.root)
            with self._reserve.open("ab") as file:
                file.write(os.urandom(missing))  # Zeros would take no room on a compressing disk.

    @contextmanager
    def _staged(self, data: bytes | IO[bytes]) -> Iterator[Path]:
        _make_folder(self._scratch)
        path = self._scratch / uuid.uuid4().hex
        try:
            with path.open("xb") as file:
                if isinstance(data, bytes):
                    file.write(data)
                else:
                    shutil.copyfileobj(data, file)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)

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
    """Syncs a folder, so that a new name in it survives a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

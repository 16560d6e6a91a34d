"""A folder or file as a stream of parts. The same files give the same parts, so uploads resume."""

import mimetypes
import os
import tarfile
from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

from coen_schema.reading import is_hidden

PART_BYTES = 64 * 2**20

Source = str | PathLike[str] | bytes
"""A folder, an archive, or an archive's bytes."""


def parts_of(source: Source, labels_file: Path | None = None) -> Iterator[bytes]:
    """Yields the source, and a label file from outside it, in parts of `PART_BYTES`.

    The last part is shorter.
    """
    if isinstance(source, bytes):
        pieces: Iterable[bytes] = (
            source[start : start + PART_BYTES] for start in range(0, len(source), PART_BYTES)
        )
    elif (path := Path(source)).is_dir() or labels_file:
        # The server opens an archive that has no image beside it.
        members = _members(path) if path.is_dir() else [(path.name, path)]
        pieces = _as_tar(chain(members, [(labels_file.name, labels_file)] if labels_file else []))
    else:
        pieces = _contents(path)
    pending = bytearray()
    for piece in pieces:
        pending += piece
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    yield bytes(pending)


def _contents(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(2**20):
            yield piece


def _members(folder: Path) -> Iterator[tuple[str, Path | None]]:
    """Yields each file's name and path. Of hidden files, only the names of images are sent."""

    def is_under_hidden(path: Path) -> bool:
        return any(map(is_hidden, path.relative_to(folder).parts))

    def refuse(error: OSError) -> None:
        if not is_under_hidden(Path(error.filename)):
            raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders.sort()
        for path in sorted(Path(parent, name) for name in names):
            if not is_under_hidden(path):
                yield path.relative_to(folder).as_posix(), path
            elif (mimetypes.guess_file_type(path)[0] or "").startswith("image/"):
                yield path.relative_to(folder).as_posix(), None


def _as_tar(members: Iterable[tuple[str, Path | None]]) -> Iterator[bytes]:
    for name, path in members:
        member = tarfile.TarInfo(name)
        # A broken link or a forbidden file goes empty, for the report to list as skipped.
        member.size = (
            path.stat().st_size if path and path.is_file() and os.access(path, os.R_OK) else 0
        )
        yield member.tobuf()
        sent = 0
        for piece in _contents(path) if path and member.size else ():
            sent += len(piece)
            yield piece
        if sent != member.size:
            raise OSError(f"{path} changed while it was being sent. Send the task again.")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)

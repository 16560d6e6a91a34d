"""A folder or file as a stream of parts. The same files give the same parts, so uploads resume."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

PART_BYTES = 64 * 2**20

Source = str | PathLike[str] | bytes
"""A folder, an archive, or an archive's bytes."""


def parts_of(source: Source) -> Iterator[bytes]:
    """Yields the source in parts of `PART_BYTES`, and then a shorter last one."""
    if isinstance(source, bytes):
        pieces: Iterable[bytes] = (
            source[start : start + PART_BYTES] for start in range(0, len(source), PART_BYTES)
        )
    else:
        pieces = _as_tar(Path(source)) if Path(source).is_dir() else _contents(Path(source))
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


def _as_tar(folder: Path) -> Iterator[bytes]:
    """Yields the folder as an uncompressed tar, without its hidden files."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in sorted(Path(parent, name) for name in names if not name.startswith(".")):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            # A broken link or a forbidden file goes empty, for the report to list as skipped.
            member.size = path.stat().st_size if path.is_file() and os.access(path, os.R_OK) else 0
            yield member.tobuf()
            sent = 0
            for piece in _contents(path) if member.size else ():
                sent += len(piece)
                yield piece
            if sent != member.size:
                raise OSError(f"{path} changed while it was being sent. Send the task again.")
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)

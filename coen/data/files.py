"""The files of a folder, zip or tar behind one interface."""

import mimetypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from coen.data.archives import READ_ERRORS, Opener, archive_members
from coen.data.labels import normalised
from coen.data.limits import MAX_IMAGE_BYTES, bounded_list, check_file_count
from coen.errors import InvalidInputError, TooLargeError

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class File:
    parts: tuple[str, ...]
    opener: Opener

    @property
    def name(self) -> str:
        """The path, in a form that any record or terminal can hold."""
        return "/".join(self.parts).encode(errors="replace").decode()

    @property
    def is_named_as_other(self) -> bool:
        """Whether the name says notes, annotations or the like, and not an image."""
        return not (mimetypes.guess_type(self.parts[-1])[0] or "image/").startswith("image/")

    def read(self) -> bytes:
        try:
            stream = self.opener()
            if stream is None:
                raise InvalidInputError("This is a link to a folder, not an image.")
            with stream:
                data = stream.read(MAX_IMAGE_BYTES + 1)
        except READ_ERRORS as error:
            raise InvalidInputError(f"The file cannot be read ({error}).") from None
        if len(data) > MAX_IMAGE_BYTES:
            raise TooLargeError(f"The file is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
        return data


@contextmanager
def open_files(source: Path | IO[bytes]) -> Iterator[list[File]]:
    """Yields the files in path order, less hidden ones and what operating systems leave."""
    with ExitStack() as stack:
        if isinstance(source, Path) and not source.exists():
            raise InvalidInputError(f"{source} does not exist.")
        if isinstance(source, Path) and source.is_dir():
            members = _folder_members(source)
        else:
            stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            members = archive_members(stream, stack)
        files = list(filter(_is_wanted, (File(split_path(n), opener) for n, opener in members)))
        check_file_count(len(files))
        yield sorted(files, key=lambda file: file.parts)


def image_files(path: Path) -> list[File]:
    """The file itself, or the images in a folder and its sub-folders."""
    if not path.is_dir():
        return [File((str(path),), partial(_open, path))]
    with open_files(path) as files:
        images = (file for file in files if not file.is_named_as_other)
        return [File((str(path.joinpath(*file.parts)),), file.opener) for file in images]


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def split_path(name: str) -> tuple[str, ...]:
    # Some Windows tools write backslashes.
    parts = normalised(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _is_wanted(file: File) -> bool:
    is_litter = any(part.startswith(".") or part.lower() in _LITTER for part in file.parts)
    return bool(file.parts) and not is_litter


def _folder_members(root: Path) -> list[tuple[str, Opener]]:
    def refuse(error: OSError) -> None:
        raise InvalidInputError(f"Cannot list {error.filename}: {error.strerror}.")

    paths = (
        Path(folder, name)
        for folder, _, names in os.walk(root, onerror=refuse, followlinks=True)
        for name in names
    )
    return [(str(path.relative_to(root)), partial(_open, path)) for path in bounded_list(paths)]

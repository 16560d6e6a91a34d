"""The files of a folder, zip or tar behind one interface."""

import mimetypes
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, islice
from pathlib import Path
from typing import IO, NamedTuple

from coen.data.archives import ARCHIVE_SUFFIXES, READ_ERRORS, Opener, allowance_of, archive_members
from coen.data.images import starts_as_image
from coen.data.labels import is_undecoded, normalised, printable
from coen.data.limits import (
    MAX_DEPTH,
    MAX_IMAGE_BYTES,
    MAX_TASK_BYTES,
    Allowance,
    bounded_list,
    check_file_count,
)
from coen.data.spool import Spool
from coen.errors import InvalidInputError, TooLargeError, is_disk_full
from coen.wording import count
from coen_schema.reading import Skipped, is_hidden

_LITTER = re.compile(r"__macosx|(eh)?thumbs\.db|desktop\.ini|icon\r|(\._|~\$).*", re.IGNORECASE)
_SYSTEM_FOLDER = re.compile(
    r"@eadir|[#@]recycle|#snapshot|@recently-snapshot|\$recycle\.bin|system volume information"
    r"|lost\+found",
    re.IGNORECASE,
)
# Python's own table, since the machine's would make the reading depend on where it runs.
_TYPES = mimetypes.MimeTypes().types_map[True]
IMAGE_SUFFIXES = frozenset(
    [suffix for suffix, kind in _TYPES.items() if kind.startswith("image/")]
    + [".jfif", ".mpo", ".jxl", ".psd", ".tga", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"]
)
_SORTED_AT_ONCE = 50_000
_READ_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class File:
    parts: tuple[str, ...]
    opener: Opener
    sha256: str | None = None
    """Of the original, where this file holds only the pixels that were kept of it."""

    @property
    def name(self) -> str:
        """The path, in a form that any record or terminal can hold."""
        return printable("/".join(self.parts))

    @property
    def suffix(self) -> str:
        return suffix_of(self.parts[-1])

    @cached_property
    def is_image(self) -> bool:
        """Whether it is named as an image or starts as one. It may still be unreadable."""
        if self.suffix in IMAGE_SUFFIXES or self.parts[-1].isdecimal():
            return True
        try:
            return starts_as_image(self._read(32))
        except InvalidInputError:
            return False

    def read(self) -> bytes:
        if len(data := self._read(MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
            raise TooLargeError(f"The file is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
        return data

    def _read(self, most: int) -> bytes:
        try:
            stream = self.opener()
            if stream is None:
                raise InvalidInputError("This is a link to a folder, not an image.")
            with stream:
                # In steps, since a zip inflates all that one read asks for, past its stated size.
                chunks = iter(partial(stream.read, min(most, _READ_AT_ONCE)), b"")
                return b"".join(islice(chunks, -(-most // _READ_AT_ONCE)))
        except READ_ERRORS as error:
            raise InvalidInputError(f"The file cannot be read ({error}).") from None


class Contents(NamedTuple):
    files: list[File]
    """In path order."""
    skipped: list[Skipped]
    """The hidden and system folders that hold images."""


@contextmanager
def open_files(source: Path | IO[bytes], encoding: str | None = None) -> Iterator[Contents]:
    """`encoding` is that of the names which are not known to be UTF-8."""
    with ExitStack() as stack:
        if isinstance(source, Path) and not source.exists():
            raise InvalidInputError(f"{source} does not exist.")
        if isinstance(source, Path) and source.is_dir():
            members, allowance = bounded_list(_folder_members(source)), Allowance(MAX_TASK_BYTES)
        else:
            stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            members = archive_members(stream, stack, allowance := allowance_of(stream))
        hidden: Counter[str] = Counter()
        files = list(_visible(members, encoding, hidden))
        if not any(file.is_image for file in files):
            spool = Spool(stack.enter_context(tempfile.TemporaryFile()), allowance)
            files = bounded_list(
                x for file in files for x in _unpacked(file, spool, encoding, hidden)
            )
        check_file_count(len(files))
        yield Contents(sorted(files, key=lambda file: file.parts), hidden_as_skipped(hidden))


def image_files(path: Path, hidden: Counter[str]) -> Iterator[File]:
    """Yields the file itself, or the images under a folder. It counts hidden ones in `hidden`."""
    if not path.is_dir():
        yield local_file(path)
        return
    for file in _visible(_folder_members(path), None, hidden):
        if file.is_image:
            yield File((str(path.joinpath(*file.parts)),), file.opener)


def local_file(path: Path, name: str | None = None) -> File:
    return File((name or str(path),), partial(_open, path))


def hidden_as_skipped(hidden: Counter[str]) -> list[Skipped]:
    return [
        Skipped(name=printable(name), reason=f"It is hidden, or a system's: {count(n, 'image')}.")
        for name, n in sorted(hidden.items())
    ]


def split_path(name: str) -> tuple[str, ...]:
    # Some Windows tools write backslashes.
    parts = normalised(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122  (It builds no Path for each cell.)


def _visible(
    members: Iterable[tuple[str, Opener]], encoding: str | None, hidden: Counter[str]
) -> Iterator[File]:
    for name, opener in members:
        parts = split_path(_recoded(name, encoding) if encoding and is_undecoded(name) else name)
        if len(parts) > MAX_DEPTH:
            raise TooLargeError(f"{printable(name)[:200]} is over {MAX_DEPTH} folders deep.")
        if not parts or any(map(_LITTER.fullmatch, parts)):
            continue
        if not (part := next(filter(_is_hidden_or_system, parts), "")):
            yield File(parts, opener)
        elif suffix_of(parts[-1]) in IMAGE_SUFFIXES:
            hidden[part] += 1


def _is_hidden_or_system(name: str) -> bool:
    return is_hidden(name) or _SYSTEM_FOLDER.fullmatch(name) is not None


def _recoded(name: str, encoding: str) -> str:
    with suppress(UnicodeError):
        if "/".encode(encoding)[-1:] == b"/":  # UTF-16 can only be meant for a label file.
            return name.encode(errors="surrogateescape").decode(encoding)
    return name


def _unpacked(file: File, spool: Spool, encoding: str | None, hidden: Counter[str]) -> list[File]:
    """Returns the file or, for an archive, its files in a folder of its name."""
    name = file.parts[-1]
    if not (suffix := next(filter(name.lower().endswith, ARCHIVE_SUFFIXES), None)):
        return [file]
    folder, found = (*file.parts[:-1], name[: -len(suffix)]), []
    try:
        with ExitStack() as stack:
            # Files are read out of order, which a file inside a zip is slow at.
            whole = stack.enter_context(tempfile.TemporaryFile())
            if stream := file.opener():
                shutil.copyfileobj(stack.enter_context(stream), whole)
            for inner in _visible(archive_members(whole, stack, spool.allowance), encoding, hidden):
                is_wrapped = inner.parts[:-1][:1] == folder[-1:]
                found.append(File(folder + inner.parts[is_wrapped:], spool.add(inner.read())))
    except (InvalidInputError, *READ_ERRORS) as error:
        if is_disk_full(error) or isinstance(error, TooLargeError):
            raise
        raise InvalidInputError(f"{file.name}: {error}") from None
    return found


def _folder_members(folder: Path, prefix: str = "") -> Iterator[tuple[str, Opener]]:
    """Yields the files under a folder, with only a bounded part of any listing in memory."""
    try:
        with os.scandir(folder) as entries:
            for some in batched(entries, _SORTED_AT_ONCE, strict=False):
                for entry in sorted(some, key=lambda entry: entry.name):
                    if entry.is_dir():
                        yield from _folder_members(Path(entry), f"{prefix}{entry.name}/")
                    else:
                        yield prefix + entry.name, partial(_open, entry.path)
    except OSError as error:
        if not (prefix and _is_hidden_or_system(folder.name)):
            raise InvalidInputError(f"Cannot list {error.filename}: {error.strerror}.") from None


def _open(path: str | Path) -> IO[bytes]:
    return Path(path).open("rb")

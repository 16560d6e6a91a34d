"""The files of a folder, zip or tar behind one interface. Nothing is ever unpacked by name."""

import lzma
import mimetypes
import os
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from coen.errors import InvalidInputError, TooLargeError, is_disk_full
from coen.labels import normalised

MAX_IMAGE_BYTES = 512 * 2**20
MAX_TASK_BYTES = 32 * 2**30
MAX_TASK_FILES = 500_000

_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800
_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
# zipfile raises RuntimeError for a password and for a compression method that it lacks.
READ_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)

T = TypeVar("T")
Opener = Callable[[], IO[bytes] | None]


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
    """Every file in path order, less hidden ones and what operating systems leave behind."""
    with ExitStack() as stack:
        if isinstance(source, Path) and not source.exists():
            raise InvalidInputError(f"{source} does not exist.")
        if isinstance(source, Path) and source.is_dir():
            members = _folder_members(source)
        else:
            stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            members = _archive_members(stream, stack)
        files = list(filter(_is_wanted, (File(split_path(n), opener) for n, opener in members)))
        _check_count(len(files))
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
    return [(str(path.relative_to(root)), partial(_open, path)) for path in _counted(paths)]


def _archive_members(stream: IO[bytes], stack: ExitStack) -> list[tuple[str, Opener]]:
    try:
        # Tar first: a tar that ends in a zipped file also looks like a zip.
        if tarfile.is_tarfile(stream):
            tar = _seekable_tar(stream, stack)
            kept = [member for member in _counted(tar) if not member.isdir()]
            # tarfile takes a missing or garbled header for the end, and would drop the rest.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("no end marker")
            _check_unpacked_size(sum(member.size for member in kept))  # Sparse files can be vast.
            return [(member.name, partial(tar.extractfile, member)) for member in kept]
        if zipfile.is_zipfile(stream):
            _check_zip_index(stream)
            archive = stack.enter_context(zipfile.ZipFile(stream))
            infos = _counted(archive.infolist())
            infos = [info for info in infos if not info.filename.endswith(("/", "\\"))]
            _check_unpacked_size(sum(info.file_size for info in infos))
            if any(info.flag_bits & _ZIP_ENCRYPTED for info in infos):
                raise InvalidInputError("The zip needs a password. Send it without one.")
            return [(_zip_name(info), partial(archive.open, info)) for info in infos]
    except UnicodeDecodeError:
        raise InvalidInputError(
            "The zip's file names are not UTF-8, so its labels could be misread. "
            "Zip it with UTF-8 names, or give `coen learn` the folder."
        ) from None
    except READ_ERRORS as error:
        if is_disk_full(error):
            raise
        raise InvalidInputError(f"The archive is damaged or cut short ({error}).") from None
    raise InvalidInputError(
        "This is not a whole zip or tar. Send a folder or archive of <label>/<image> files, "
        "or one that holds both the images and a CSV of their labels."
    )


def _zip_name(info: zipfile.ZipInfo) -> str:
    """An entry's name. Each entry has its own encoding, and one zip can mix them."""
    if info.flag_bits & _ZIP_UTF8:
        return info.filename
    stored = info.orig_filename.encode("cp437")
    # zipfile takes the name from a Unicode Path field that has version 1 and this checksum.
    if struct.pack("<BL", 1, zlib.crc32(stored)) in info.extra:
        return info.filename
    return stored.decode()  # macOS and Linux write UTF-8 without setting the flag.


def _seekable_tar(stream: IO[bytes], stack: ExitStack) -> tarfile.TarFile:
    tar = stack.enter_context(tarfile.TarFile.open(fileobj=stream))
    if tar.fileobj is stream:
        return tar
    # Images are read out of order, and each step back in a compressed stream starts it over.
    # Reading to its end also verifies its checksum.
    plain = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    tar.fileobj.seek(0)
    while chunk := tar.fileobj.read(2**20):
        plain.write(chunk)
        _check_unpacked_size(plain.tell())
    plain.seek(0)
    return stack.enter_context(tarfile.TarFile(fileobj=plain))


def _counted(entries: Iterable[T]) -> list[T]:
    # Twice the limit, since macOS adds a hidden twin of every file.
    taken = list(islice(entries, 2 * MAX_TASK_FILES + 1))
    _check_count(len(taken) // 2 + len(taken) % 2)
    return taken


def _check_zip_index(stream: IO[bytes]) -> None:
    """zipfile loads the whole index at once, so its size is checked first."""
    end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
    _check_count(end[zipfile._ECD_SIZE] // 500)  # type: ignore[attr-defined]


def _check_count(files: int) -> None:
    if files > MAX_TASK_FILES:
        raise TooLargeError(f"The task has over {MAX_TASK_FILES:,} files. Split it.")


def _check_unpacked_size(size: int) -> None:
    if size > MAX_TASK_BYTES:
        raise TooLargeError(f"The archive unpacks to over {MAX_TASK_BYTES >> 30} GiB. Split it.")

"""Listing the files of a zip or tar. Nothing is ever unpacked by name."""

import bz2
import copy
import gzip
import io
import lzma
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import inflate64

from coen.data.labels import is_undecoded
from coen.data.limits import MAX_IMAGE_BYTES, Allowance, bounded_list, check_file_count
from coen.errors import InvalidInputError, TooLargeError, is_disk_full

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
    zstd.ZstdError,
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_ZIP_ENCRYPTED, _ZIP_UTF8, _ZIP_DEFLATE64 = 0x1, 0x800, 9
_UNIX_HOSTS = (3, 19)
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_MAX_HEADER_BYTES = 2**20

type Opener = Callable[[], IO[bytes] | None]
"""Opens one file. It returns None for a link to a folder."""


def allowance_of(stream: IO[bytes]) -> Allowance:
    return Allowance(stream.seek(0, io.SEEK_END))


def archive_members(
    stream: IO[bytes], stack: ExitStack, allowance: Allowance
) -> list[tuple[str, Opener]]:
    """Returns each file's name and opener, which works until `stack` closes.

    As in a folder's listing, the bytes of a name that are not known to be UTF-8 are surrogates.
    """
    try:
        # Tar first: a tar that ends in a zipped file also looks like a zip.
        if tar := _open_tar(_decompressed(stream, stack, allowance)):
            stack.enter_context(tar)
            kept = [member for member in bounded_list(tar) if not member.isdir()]
            # tarfile takes a missing or garbled header for the end, and would drop the rest.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("no end marker")
            allowance.check([member.size for member in kept])  # Sparse files can be vast.
            return [(member.name, partial(tar.extractfile, member)) for member in kept]
        if zipfile.is_zipfile(stream):
            _check_zip_index(stream)
            archive = stack.enter_context(zipfile.ZipFile(stream))
            infos = bounded_list(archive.infolist())
            infos = [info for info in infos if not info.filename.endswith(("/", "\\"))]
            allowance.check([info.file_size for info in infos])
            if any(info.flag_bits & _ZIP_ENCRYPTED for info in infos):
                raise InvalidInputError("The zip needs a password. Send it without one.")
            names = [_zip_name(info, may_be_utf8=True) for info in infos]
            # One folder in a code page says that the others are too, even those that pass as UTF-8.
            if any(is_undecoded(name.rpartition("/")[0]) for name in names):
                names = [_zip_name(info, may_be_utf8=False) for info in infos]
            return [
                (x, partial(_open_zipped, archive, y)) for x, y in zip(names, infos, strict=True)
            ]
    except READ_ERRORS as error:
        if is_disk_full(error):
            raise
        raise InvalidInputError(f"The archive is damaged or cut short ({error}).") from None
    raise InvalidInputError(
        "This is not a whole zip or tar. Send a folder or archive of <label>/<image> files, "
        "or one that holds both the images and a file of their labels."
    )


def _zip_name(info: zipfile.ZipInfo, may_be_utf8: bool) -> str:
    """Returns an entry's name. Each entry has its own encoding, and one zip can mix them."""
    if info.flag_bits & _ZIP_UTF8:
        return info.filename
    stored = info.orig_filename.encode("cp437")
    # zipfile takes the name from a Unicode Path field that has version 1 and this checksum.
    if struct.pack("<BL", 1, zlib.crc32(stored)) in info.extra:
        return info.filename
    # macOS and Linux write UTF-8 without setting the flag. Windows writes its code page.
    return stored.decode(
        "utf-8" if may_be_utf8 and info.create_system in _UNIX_HOSTS else "ascii", "surrogateescape"
    )


def _open_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.compress_type != _ZIP_DEFLATE64:
        return archive.open(info)
    # Windows Explorer writes it for large zips. zipfile lacks it, but can give the stored bytes.
    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC
    inflater, data = inflate64.Inflater(), bytearray()
    with archive.open(stored) as packed:
        # In small steps, since one byte can stand for 20,000.
        while len(data) <= min(info.file_size, MAX_IMAGE_BYTES) and (chunk := packed.read(2048)):
            data += inflater.inflate(chunk)
    if len(data) <= MAX_IMAGE_BYTES and zlib.crc32(data) != info.CRC:
        raise zipfile.BadZipFile("its checksum is wrong")
    return io.BytesIO(data)


def _decompressed(stream: IO[bytes], stack: ExitStack, allowance: Allowance) -> IO[bytes]:
    """Images are read out of order, and each step back in a compressed stream starts it over."""
    stream.seek(0)
    start = stream.read(8)
    stream.seek(0)
    if not (opener := next((y for x, y in _COMPRESSIONS.items() if start.startswith(x)), None)):
        return stream
    plain = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with opener(stream) as packed:  # Reading to its end also verifies its checksum.
        while chunk := packed.read(2**20):
            plain.write(chunk)
            allowance.check_total(plain.tell())
    plain.seek(0)
    return plain


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile reads a long name or an extended header whole, at whatever size it states."""
        if self.type in (b"L", b"K", b"x", b"g", b"X") and self.size > _MAX_HEADER_BYTES:
            raise TooLargeError("A header in the tar is over 1 MiB. Pack it again.")
        member: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
        return member


def _open_tar(stream: IO[bytes]) -> tarfile.TarFile | None:
    try:
        return tarfile.TarFile(fileobj=stream, tarinfo=_BoundedHeader, encoding="utf-8")
    except tarfile.ReadError:
        return None


def _check_zip_index(stream: IO[bytes]) -> None:
    """Refuses an oversized index before zipfile loads it whole."""
    end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
    check_file_count(end[zipfile._ECD_SIZE] // 500)  # type: ignore[attr-defined]

"""One version as one file: a zip of its manifest and its files."""

import hashlib
import zipfile
from pathlib import Path
from typing import IO

from coen.data.archives import READ_ERRORS
from coen.data.limits import Allowance
from coen.errors import DamagedStoreError, InvalidInputError, TooLargeError
from coen.store.records import Files, Manifest

MAX_BUNDLE_BYTES = 4 * 2**30
_MANIFEST = "manifest.json"


def write_bundle(target: IO[bytes], manifest: Manifest, files: Files) -> None:
    with zipfile.ZipFile(target, "w") as bundle:
        bundle.writestr(_MANIFEST, manifest.to_bytes())
        for name, data in files.items():
            bundle.writestr(f"files/{name}", data)


def read_bundle(source: Path | IO[bytes]) -> tuple[Manifest, Files]:
    try:
        with zipfile.ZipFile(source) as bundle:
            if sum(info.file_size for info in bundle.infolist()) > MAX_BUNDLE_BYTES:
                raise TooLargeError(f"The file unpacks to over {MAX_BUNDLE_BYTES >> 30} GiB.")
            Allowance(bundle.start_dir).check([info.file_size for info in bundle.infolist()])
            manifest = Manifest.from_bytes(_read(bundle, _MANIFEST))
            files = {name: _read(bundle, f"files/{name}") for name in manifest.files}
        for name, digest in manifest.files.items():
            if hashlib.sha256(files[name]).hexdigest() != digest:
                raise ValueError(f"{name} fails its checksum")
    except (*READ_ERRORS, DamagedStoreError) as error:
        raise InvalidInputError(
            f"This is not a whole version from `coen export` ({error}). Export it again."
        ) from None
    return manifest, files


def _read(bundle: zipfile.ZipFile, name: str) -> bytes:
    with bundle.open(name) as file:  # Without a size, it would inflate past the stated one.
        return file.read(bundle.getinfo(name).file_size)

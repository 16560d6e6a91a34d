"""The version store."""

import os
from os import PathLike
from pathlib import Path

from coen.errors import InvalidInputError
from coen.store.folder import FolderStorage
from coen.store.storage import Storage


def open_storage(location: str | PathLike[str]) -> Storage:
    """A folder, or `s3://bucket/prefix`."""
    location = os.fspath(location)
    if location.startswith("s3://"):
        from coen.store.s3 import S3Storage  # boto3 is slow to import.

        return S3Storage(location)
    if "://" in location:
        raise InvalidInputError(f"A store is a folder or an s3:// URL, not {location!r}.")
    return FolderStorage(Path(location).absolute())

"""Storage in an S3 bucket. Credentials, region and endpoint come from boto3's usual sources."""

import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from http import HTTPStatus
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.handlers import add_expect_header

from coen.errors import CoenError, ConflictError, InvalidInputError, UnavailableError
from coen.store.lease import Lease
from coen.store.storage import Stat

_MISSING = ("NoSuchKey", "404")
_LOST_RACE = ("PreconditionFailed", "NoSuchKey")
_CONFLICT_TRIES = 8


class _Held(threading.local):
    def __init__(self) -> None:
        self.leases: list[Lease] = []


class S3Storage:
    def __init__(self, url: str) -> None:
        self.location = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self._bucket:
            raise InvalidInputError(f"{url!r} names no bucket. Write s3://bucket/prefix.")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        config = Config(
            connect_timeout=2,
            read_timeout=10,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=32,
        )
        self._client = boto3.Session().client("s3", config=config)
        # botocore loops for ever on a connection that is cut inside a "100 Continue".
        self._client.meta.events.unregister("before-call.s3", add_expect_header)
        self._held = _Held()
        self._is_versioned: bool | None = None
        """None until the store has passed `check`."""

    def check(self) -> None:
        if self._is_versioned is not None:
            return
        at = self._at(f"locks/probe-{uuid.uuid4().hex}")
        with self._reaching():
            first = self._client.put_object(**at, Body=b"1")
            try:
                outcomes = [
                    self._put_if(at, b"2", IfMatch=first["ETag"]),
                    self._put_if(at, b"3", IfMatch=first["ETag"]),
                    self._put_if(at, b"4", IfNoneMatch="*"),
                ]
            except ClientError as error:
                if _code(error) != "NotImplemented":
                    raise
                outcomes = []
            self._client.delete_object(**at)
        if None in outcomes:
            raise UnavailableError(f"The store {self.location} asks to try again.")
        if outcomes != [True, False, False]:
            raise InvalidInputError(
                f"The store {self.location} does not honour conditional writes (If-Match and "
                "If-None-Match), so one change could overwrite another. Use a store that does."
            )
        self._is_versioned = "VersionId" in first

    def read(self, key: str) -> bytes | None:
        return self._read_with_etag(key)[0]

    def open(self, key: str) -> IO[bytes]:
        # Downloaded whole: a request for each image in it would be far slower.
        if not (answer := self._get(key)):
            raise FileNotFoundError(key)
        with closing(answer["Body"]) as body, ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            while True:
                with self._reaching():  # Not around the write, where an error is this machine's.
                    chunk = body.read(2**20)
                if not copy.write(chunk):
                    break
            on_failure.pop_all()
        copy.seek(0)
        return copy

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        with self._changing():
            self._client.put_object(**self._at(key), Body=data)

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        self.check()
        for attempt in range(_CONFLICT_TRIES):
            condition = {"IfNoneMatch": "*"}
            if expected is not None:
                current, etag = self._read_with_etag(key)
                if current != expected:
                    return attempt > 0 and current == data
                condition = {"IfMatch": etag}
            with self._changing():
                if (won := self._put_if(self._at(key), data, **condition)) is not None:
                    return won
            time.sleep(0.02 * 2**attempt)
        raise UnavailableError(f"The store {self.location} keeps asking to try again.")

    def files(self, prefix: str) -> dict[str, Stat]:
        return {
            item["Key"].rpartition("/")[2]: Stat(item["Size"], item["LastModified"].timestamp())
            for item in self._list(prefix, "Contents")
            if not item["Key"].endswith("/")
        }

    def folders(self, prefix: str) -> list[str]:
        return [item["Prefix"].split("/")[-2] for item in self._list(prefix, "CommonPrefixes")]

    def delete(self, key: str) -> None:
        with self._changing():
            self._client.delete_object(**self._at(key))

    def erase_history(self, prefix: str) -> None:
        self.check()
        with self._changing():
            try:
                listing = self._client.get_paginator("list_object_versions")
                pages = list(
                    listing.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{prefix}/")
                )
                # Markers go last, or a crash would bring back what they hide.
                old = [x for page in pages for x in page.get("Versions", ()) if not x["IsLatest"]]
                for item in [*old, *(x for page in pages for x in page.get("DeleteMarkers", ()))]:
                    self._client.delete_object(
                        Bucket=self._bucket, Key=item["Key"], VersionId=item["VersionId"]
                    )
            except ClientError as error:
                if _status(error) not in (400, 403, 405, 501):
                    raise
                if self._is_versioned:
                    raise ConflictError(
                        f"The bucket of {self.location} keeps old versions of its objects, and "
                        f"they could not be deleted ({_code(error)}), so the data is still there. "
                        "Allow s3:ListBucketVersions and s3:DeleteObjectVersion, lift any object "
                        "lock, and purge again."
                    ) from error

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        lease = Lease(self, f"locks/{name}")
        while True:
            with lease.attempt() as won:
                if won:
                    self._held.leases.append(lease)
                    try:
                        yield
                    finally:
                        self._held.leases.pop()
                    return
            time.sleep(0.05)

    def _put_if(self, at: dict[str, Any], data: bytes, **condition: Any) -> bool | None:
        """Returns whether it was written, or None if the store asks to try again."""
        try:
            self._client.put_object(**at, Body=data, **condition)
        except ClientError as error:
            if _status(error) == HTTPStatus.CONFLICT:
                return None
            if _code(error) not in _LOST_RACE:
                raise
            # A retry loses the race against its own first try, if only the answer was lost.
            retried = error.response["ResponseMetadata"].get("RetryAttempts", 0) > 0
            return retried and self.read(at["Key"].removeprefix(self._prefix)) == data
        return True

    def _get(self, key: str) -> Any:
        with self._reaching():
            try:
                return self._client.get_object(**self._at(key))
            except ClientError as error:
                if _code(error) in _MISSING:
                    return None
                raise

    def _read_with_etag(self, key: str) -> tuple[bytes | None, str]:
        if not (answer := self._get(key)):
            return None, ""
        with self._reaching():
            return answer["Body"].read(), answer["ETag"]

    def _list(self, prefix: str, kind: str) -> list[Any]:
        with self._reaching():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=f"{self._prefix}{prefix}/", Delimiter="/"
            )
            return [item for item in pages.search(kind) if item]

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except CoenError, MemoryError:
            raise
        except Exception as error:  # botocore lets some of urllib3's, ssl's and http's through.
            raise UnavailableError(f"The store {self.location} cannot be used: {error}") from error

    def _changing(self) -> AbstractContextManager[None]:
        """Stops a thread whose lock has lapsed, since another may have it by now."""
        if not all(lease.is_held for lease in self._held.leases):
            raise UnavailableError(f"A lock on {self.location} lapsed while the store was slow.")
        return self._reaching()


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")

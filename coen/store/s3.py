"""Storage in an S3 bucket. Credentials, region and endpoint come from boto3's usual sources."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from coen.errors import InvalidInputError, UnavailableError
from coen.store.lease import Lease
from coen.store.storage import Stat

_MISSING = ("NoSuchKey", "404")
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class S3Storage:
    def __init__(self, url: str) -> None:
        self._url = url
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

    def read(self, key: str) -> bytes | None:
        return self._read_with_etag(key)[0]

    def open(self, key: str) -> IO[bytes]:
        # Downloaded whole: a request for each image in it would be far slower.
        with self._reaching(), ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            try:
                self._client.download_fileobj(**self._at(key), Fileobj=copy)
            except ClientError as error:
                if _code(error) in _MISSING:
                    raise FileNotFoundError(key) from None
                raise
            on_failure.pop_all()
        copy.seek(0)
        return copy

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        with self._reaching():
            self._client.put_object(**self._at(key), Body=data)

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        condition: dict[str, Any] = {"IfNoneMatch": "*"}
        if expected is not None:
            current, etag = self._read_with_etag(key)
            if current != expected:
                return False
            condition = {"IfMatch": etag}
        with self._reaching():
            try:
                self._client.put_object(**self._at(key), Body=data, **condition)
            except ClientError as error:
                if _code(error) not in _LOST_RACE:
                    raise
                # A retry loses the race against its own first try, if only the answer was lost.
                retried = error.response["ResponseMetadata"].get("RetryAttempts", 0) > 0
                return retried and self.read(key) == data
        return True

    def files(self, prefix: str) -> dict[str, Stat]:
        return {
            item["Key"].rpartition("/")[2]: Stat(item["Size"], item["LastModified"].timestamp())
            for item in self._list(prefix, "Contents")
            if not item["Key"].endswith("/")
        }

    def folders(self, prefix: str) -> list[str]:
        return [item["Prefix"].split("/")[-2] for item in self._list(prefix, "CommonPrefixes")]

    def delete(self, key: str) -> None:
        with self._reaching():
            self._client.delete_object(**self._at(key))

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        lease = Lease(self, f"locks/{name}")
        while True:
            with lease.attempt() as won:
                if won:
                    yield
                    return
            time.sleep(0.05)

    def _read_with_etag(self, key: str) -> tuple[bytes | None, str | None]:
        with self._reaching():
            try:
                answer = self._client.get_object(**self._at(key))
            except ClientError as error:
                if _code(error) in _MISSING:
                    return None, None
                raise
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
        except (BotoCoreError, ClientError) as error:
            raise UnavailableError(f"The store {self._url} cannot be used: {error}") from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))

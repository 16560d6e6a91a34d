"""Uploaded archives, whole or in parts. They stay in the store until their task ends."""

import hashlib
import io
import logging
import re
import time
import uuid
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import IO, Any

from coen.data.limits import MAX_TASK_BYTES
from coen.errors import ConflictError, InvalidInputError, TooLargeError
from coen.store.storage import Storage
from coen.store.versions import model_prefix

UNCLAIMED_SECONDS = 24 * 3600
"""How long a part waits for its task, so that an upload can be resumed."""
MAX_WAITING_BYTES = 4 * MAX_TASK_BYTES


class Uploads:
    """One model's uploads. A part is named by its SHA-256, and a whole upload at random."""

    def __init__(self, storage: Storage, model: str) -> None:
        self._storage = storage
        self._prefix = f"{model_prefix(model)}/uploads"

    def add_whole(self, data: IO[bytes]) -> str:
        name = uuid.uuid4().hex
        data.seek(0)
        self._storage.write(f"{self._prefix}/{name}", data)
        return name

    def add_part(self, sha256: str, data: IO[bytes]) -> None:
        if hashlib.file_digest(data, "sha256").hexdigest() != sha256:  # type: ignore[call-overload]
            raise InvalidInputError("The part does not have the SHA-256 in its URL. Send it again.")
        if sum(s.size for s in self._storage.files(self._prefix).values()) > MAX_WAITING_BYTES:
            raise TooLargeError(f"Over {MAX_WAITING_BYTES >> 30} GiB of uploads are waiting.")
        data.seek(0)
        self._storage.write(f"{self._prefix}/{sha256}", data)

    def parts(self) -> list[str]:
        return list(filter(_is_part, self._storage.files(self._prefix)))

    def size(self, names: Sequence[str]) -> int:
        stats = self._storage.files(self._prefix) if names else {}
        if missing := [name for name in names if name not in stats]:
            raise ConflictError(f"The server has no part {missing[0]}. Send the task again.")
        return sum(stats[name].size for name in names)

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            try:
                parts = [
                    stack.enter_context(self._storage.open(f"{self._prefix}/{name}"))
                    for name in names
                ]
            except FileNotFoundError:
                raise ConflictError("The upload is gone from the store. Send it again.") from None
            yield parts[0] if len(parts) == 1 else io.BufferedReader(_Joined(parts))

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            self._storage.delete(f"{self._prefix}/{name}")
        try:
            if names:
                self._storage.erase_history(self._prefix)
        except ConflictError as error:  # It must not stop the queue. A purge fails with it.
            logging.getLogger("ray.serve").warning("%s", error)

    def abandoned(self, whole_too: bool) -> set[str]:
        """Returns the expired uploads and, with `whole_too`, those that nobody can resume."""
        return {
            name
            for name, stat in self._storage.files(self._prefix).items()
            if time.time() - stat.modified > UNCLAIMED_SECONDS or (whole_too and not _is_part(name))
        }


def _is_part(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{64}", name))


class _Joined(io.RawIOBase):
    """Files end to end, as one seekable file."""

    def __init__(self, parts: Sequence[IO[bytes]]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.seek(0, io.SEEK_END) for part in parts)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._starts[-1])[whence]
        if position < 0:
            raise OSError("Cannot seek before the start.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._starts, self._position) - 1
        if index == len(self._parts):
            return 0
        self._parts[index].seek(self._position - self._starts[index])
        data = self._parts[index].read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

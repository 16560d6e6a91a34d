"""An expiring lease, built on conditional writes alone."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from coen.background import Attempts
from coen.errors import UnavailableError
from coen.store.storage import Storage

LEASE_SECONDS = 15.0
_TRUSTED_SHARE = 0.8
"""The holder stops this early, so that its last request ends before a rival starts."""
_FREE = b"free"


class Lease:
    """The holder keeps rewriting a key. The lease expires once a rival sees no change in it.

    Each side times this on its own clock, so the machines' clocks need not agree.
    """

    def __init__(self, storage: Storage, key: str, seconds: float = LEASE_SECONDS) -> None:
        self._storage = storage
        self._key = key
        self._seconds = seconds
        self._holder = uuid.uuid4().hex.encode()
        self._valid_until = 0.0
        self._watched: tuple[bytes | None, float] = (None, 0.0)

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._valid_until

    @contextmanager
    def attempt(self) -> Iterator[bool]:
        """Yields whether the lease was won. If it was, it is renewed until the block ends."""
        if not self._take():
            yield False
            return
        done = threading.Event()
        renewing = Attempts(f"Renewing {self._key}", self._renew)
        renewer = renewing.repeat(partial(done.wait, self._seconds / 5))
        try:
            yield True
        finally:
            done.set()
            renewer.join()
            self._release()

    def _take(self) -> bool:
        current = self._storage.read(self._key)
        if current != self._watched[0]:
            self._watched = (current, time.monotonic())
        expired = time.monotonic() - self._watched[1] > self._seconds
        return (current in (None, _FREE) or self._is_own(current) or expired) and self._write(
            current
        )

    def _renew(self) -> None:
        # It is read again, since a write whose answer was lost may have landed.
        if self._is_own(current := self._storage.read(self._key)):
            self._write(current)
        else:
            self._valid_until = 0

    def _release(self) -> None:
        self._valid_until = 0
        with suppress(UnavailableError, OSError):  # Then it expires by itself.
            if self._is_own(current := self._storage.read(self._key)):
                self._storage.swap(self._key, current, _FREE)

    def _is_own(self, token: bytes | None) -> bool:
        return token is not None and token.startswith(self._holder)

    def _write(self, expected: bytes | None) -> bool:
        started, token = time.monotonic(), self._holder + uuid.uuid4().hex.encode()
        if won := self._storage.swap(self._key, expected, token):
            self._valid_until = started + _TRUSTED_SHARE * self._seconds
        return won

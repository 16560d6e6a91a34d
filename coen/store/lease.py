"""An expiring lease, built on conditional writes alone."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coen.errors import UnavailableError
from coen.store.storage import Storage

LEASE_SECONDS = 15.0
_FREE = b"free"


class Lease:
    """The holder keeps rewriting a key. The lease expires once a rival sees no change in it.

    Each side times this on its own clock, so the machines' clocks need not agree.
    """

    def __init__(self, storage: Storage, key: str, seconds: float = LEASE_SECONDS) -> None:
        self._storage = storage
        self._key = key
        self._seconds = seconds
        self._written: bytes | None = None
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
        renewer = threading.Thread(target=self._renew, args=[done], daemon=True)
        renewer.start()
        try:
            yield True
        finally:
            done.set()
            renewer.join()
            self._valid_until = 0
            with suppress(UnavailableError, OSError):  # Then it expires by itself.
                self._storage.swap(self._key, self._written, _FREE)

    def _take(self) -> bool:
        current = self._storage.read(self._key)
        if current != self._watched[0]:
            self._watched = (current, time.monotonic())
        expired = time.monotonic() - self._watched[1] > self._seconds
        return (current in (None, _FREE, self._written) or expired) and self._write(current)

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(self._seconds / 5):
            with suppress(UnavailableError, OSError):
                if not self._write(self._written):
                    self._valid_until = 0
                    return

    def _write(self, expected: bytes | None) -> bool:
        started, token = time.monotonic(), uuid.uuid4().hex.encode()
        if won := self._storage.swap(self._key, expected, token):
            self._written, self._valid_until = token, started + self._seconds
        return won

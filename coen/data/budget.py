"""A limit on what all threads may use together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()
        # One waiter at a time, so that a stream of small takers cannot starve a large one.
        self._turn = threading.Lock()

    @contextmanager
    def take(self, amount: int) -> Iterator[None]:
        """Waits until `amount` is free."""
        amount = min(amount, self._total)
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify()

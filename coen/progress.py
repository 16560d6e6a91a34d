"""How far a task has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

OnProgress = Callable[[str, float], None]
"""Called often with the stage and the share done. It cancels the task by raising."""


class Progress:
    """Counts work in units of one image's backbone pass. A training step costs about one."""

    def __init__(self, callback: OnProgress | None = None) -> None:
        self._callback = callback
        self._done = 0.0
        self._expected = 0.0

    def expect(self, units: float) -> None:
        self._expected += units

    @contextmanager
    def reserving(self, units: float) -> Iterator[None]:
        """Counts work that may follow the block, and that will then announce itself."""
        self.expect(units)
        yield
        self.expect(-units)

    def advance(self, stage: str, units: float = 0) -> None:
        self._done += units
        if self._callback:
            self._callback(stage, self._done / max(self._expected, self._done, 1))

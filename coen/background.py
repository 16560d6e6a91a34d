"""Work that repeats in a thread, and that no error can end."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger("ray.serve")


class Attempts:
    """Calls `step`, and keeps track of whether it works."""

    def __init__(self, work: str, step: Callable[[], object]) -> None:
        """`work` starts a sentence, as in "Rereading the keys"."""
        self._work, self._step = work, step
        self.problem: str | None = None
        """It names only the kind of error, since health is open to all."""
        self.succeeded_at = -float("inf")
        """When the last step that worked began, on the monotonic clock."""

    @property
    def has_succeeded(self) -> bool:
        return self.succeeded_at > -float("inf")

    def run_once(self) -> None:
        started = time.monotonic()
        try:
            self._step()
        except Exception as error:
            if not self.problem:
                logger.warning("%s fails: %r", self._work, error)
            self.problem = f"{self._work} fails ({type(error).__name__}). The log has the details."
        else:
            self.problem, self.succeeded_at = None, started

    def repeat(self, pause: Callable[[], object]) -> threading.Thread:
        """Starts a thread that pauses and tries in turn, until `pause` returns True."""

        def loop() -> None:
            while pause() is not True:
                self.run_once()

        thread = threading.Thread(target=loop, name=self._work, daemon=True)
        thread.start()
        return thread

"""The Learner deployment: the one replica that writes versions."""

import asyncio
import os
import threading
from contextlib import suppress

import torch

from coen.backbone.engine.device import check_device
from coen.errors import UnavailableError
from coen_serving.config import Config
from coen_serving.learning.worker import LEASE_KEY, Worker
from coen_serving.replica import assigned_threads, open_workspace

NICENESS = 5
"""Serving outranks learning on shared cores, but not so far that learning stalls."""


class Learner:
    def __init__(self, config: Config) -> None:
        workspace = open_workspace(config)
        with suppress(UnavailableError):  # A learner may be replaced during an outage.
            workspace.storage.check()
        if config.sole_server:
            workspace.storage.delete(LEASE_KEY)
        self._worker, self._device = Worker(workspace), workspace.backbone.device
        threads = config.learner_threads or assigned_threads()
        self._thread = threading.Thread(target=self._learn, args=[threads], daemon=True)
        self._thread.start()

    async def wake(self) -> None:
        self._worker.wake()

    async def problem(self) -> str | None:
        return self._worker.problem

    async def check_health(self) -> None:
        check_device(self._device)
        if not self._thread.is_alive():
            raise RuntimeError("The learning thread has ended.")

    async def __del__(self) -> None:
        """Stops the worker. Serve calls this at shutdown."""
        if hasattr(self, "_thread"):
            self._worker.stop()
            await asyncio.to_thread(self._thread.join, 5)

    def _learn(self, threads: int) -> None:
        os.nice(NICENESS)  # On Linux this holds for this thread and those it starts.
        torch.set_num_threads(threads)
        self._worker.run()

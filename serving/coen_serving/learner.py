"""The Learner deployment: the one replica that writes versions."""

import asyncio
import os
import threading

import torch

from coen_serving.config import Config, Workspace
from coen_serving.journal import TaskRecord
from coen_serving.worker import Worker

NICENESS = 5
"""Serving outranks learning on shared cores, but not so far that learning stalls."""


class Learner:
    def __init__(self, config: Config) -> None:
        workspace = Workspace(config)
        self._worker = Worker(workspace.journal, workspace.model)
        self._thread = threading.Thread(target=self._learn, args=[config.cores], daemon=True)
        self._thread.start()

    async def enqueue(self, model: str, task_id: str) -> None:
        await asyncio.to_thread(self._worker.enqueue, model, task_id)

    async def cancel(self, model: str, task_id: str) -> TaskRecord:
        return await asyncio.to_thread(self._worker.cancel, model, task_id)

    async def check_health(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("The learning thread has ended.")

    async def __del__(self) -> None:
        """Serve calls this at shutdown."""
        self._worker.stop()
        await asyncio.to_thread(self._thread.join, 5)

    def _learn(self, cores: int) -> None:
        os.nice(NICENESS)  # On Linux this holds for this thread and those it starts.
        torch.set_num_threads(cores)
        self._worker.run()

"""The durable record of every task, and the uploads of those that have not ended."""

import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO

from coen.errors import CoenError, NotFoundError
from coen.store.records import Record
from coen.store.storage import Storage
from coen.store.versions import model_names, model_prefix
from coen_client.wire import TaskState


class TaskRecord(Record):
    id: str
    model: str
    accepted: datetime
    recipe: str | None
    files: int
    state: TaskState = "queued"
    progress: float = 0
    stage: str | None = None
    starts: int = 0
    """How often a learner began it. More than once means that a learner died on it."""
    version: int | None = None
    activated: bool | None = None
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class Journal:
    """A classifier replica adds a task. From then on, only the learner changes it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(self, model: str, recipe: str | None, files: int, upload: IO[bytes]) -> TaskRecord:
        task_id = uuid.uuid4().hex
        self._storage.write(_upload_key(model, task_id), upload)
        now = datetime.now(UTC)
        task = TaskRecord(id=task_id, model=model, accepted=now, recipe=recipe, files=files)
        try:
            self.save(task)
        except OSError:
            self._storage.delete(_upload_key(model, task_id))
            raise
        return task

    def get(self, model: str, task_id: str) -> TaskRecord:
        key = _task_key(model, task_id)
        data = self._storage.read(key) if re.fullmatch(r"[0-9a-f]{32}", task_id) else None
        if data is None:
            raise NotFoundError(f"The model {model!r} has no such task. Check the task's id.")
        return TaskRecord.from_bytes(data)

    def save(self, task: TaskRecord) -> None:
        # The images go first: that frees room on a full disk, and no crash can leave them behind.
        if task.finished:
            self._storage.delete(_upload_key(task.model, task.id))
        self._storage.write(_task_key(task.model, task.id), task.to_bytes())

    def unfinished(self) -> list[TaskRecord]:
        tasks = []
        for model in model_names(self._storage):
            for name in self._storage.names(f"{model_prefix(model)}/tasks"):
                with suppress(CoenError):  # One damaged record must not stop all learning.
                    tasks.append(self.get(model, name.removesuffix(".json")))
        return [task for task in tasks if not task.finished]

    def drop_stray_uploads(self) -> None:
        """Deletes what a crash left with no task. Call it only while nothing is being added."""
        wanted = {task.id for task in self.unfinished()}
        for model in model_names(self._storage):
            for task_id in set(self._storage.names(f"{model_prefix(model)}/uploads")) - wanted:
                self._storage.delete(_upload_key(model, task_id))

    def open_upload(self, task: TaskRecord) -> IO[bytes]:
        return self._storage.open(_upload_key(task.model, task.id))


def _task_key(model: str, task_id: str) -> str:
    return f"{model_prefix(model)}/tasks/{task_id}.json"


def _upload_key(model: str, task_id: str) -> str:
    return f"{model_prefix(model)}/uploads/{task_id}"

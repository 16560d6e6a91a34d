"""The durable record of every task. Any replica of any cluster may read or change it."""

import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from datetime import datetime

from pydantic import ConfigDict, Field

from coen.errors import BusyError, ConflictError, DamagedStoreError, NotFoundError
from coen.jobs.spec import JobSpec
from coen.store.records import Record, Stamp
from coen.store.storage import Storage
from coen.store.versions import model_names, model_prefix
from coen_client.wire import TaskState
from coen_schema.owner import TestSetAddition
from coen_serving.tasks.uploads import Uploads

MAX_QUEUED_TASKS = 100
SAVING = "saving"
"""The stage from which a task can no longer be cancelled."""


class TaskRecord(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    id: str
    model: str
    spec: JobSpec = Field(validation_alias="order", serialization_alias="order")
    accepted: Stamp
    upload: list[str] = Field(default_factory=list)
    files: int | None = None
    """None if the upload was too large to look into."""
    state: TaskState = "queued"
    progress: float = 0
    stage: str | None = None
    learner: str | None = None
    """The id of the learner that runs it."""
    starts: int = 0
    """How many learners began it. More than one means that a learner died on it."""
    started: datetime | None = None
    ended: Stamp | None = None
    version: int | None = None
    activated: bool | None = None
    error: str | None = None
    test_set: TestSetAddition | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    def changed(self, **changes: object) -> TaskRecord:
        return self.model_copy(update=changes)

    def ending(self, state: TaskState, actor: str | None, **changes: object) -> TaskRecord:
        # The spec can name images, and a purge must leave no trace of those.
        spec = JobSpec(kind=self.spec.kind)
        ended = Stamp(actor=actor)
        return self.changed(state=state, stage=None, spec=spec, ended=ended, **changes)


class TaskQueue:
    """Each task has a record, and until it has ended and been cleaned up, a mark in `queue/`."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._finished: dict[str, dict[str, TaskRecord]] = {}

    def uploads(self, model: str) -> Uploads:
        return Uploads(self._storage, model)

    def lock(self) -> AbstractContextManager[object]:
        """Returns a lock under which no task is added."""
        return self._storage.exclusive("queue")

    def check_room(self) -> None:
        if len(self._storage.files("queue")) >= MAX_QUEUED_TASKS:
            raise BusyError(
                f"{MAX_QUEUED_TASKS} tasks are waiting. Try again when some have ended."
            )

    def add(self, task: TaskRecord) -> None:
        with self.lock():
            self.check_room()
            self.uploads(task.model).size(task.upload)  # A task that ended may have shared parts.
            self._storage.write(_mark_key(task.model, task.id), b"")
            # Conditional, so that a first try which arrives late cannot undo the task's progress.
            self._storage.swap(_task_key(task.model, task.id), None, task.to_bytes())

    def get(self, model: str, task_id: str) -> TaskRecord:
        return TaskRecord.from_bytes(self._read(model, task_id))

    def update(
        self, model: str, task_id: str, change: Callable[[TaskRecord], TaskRecord]
    ) -> TaskRecord:
        """Applies `change` to the record as it is at that moment. It refuses by raising."""
        while True:
            seen = self._read(model, task_id)
            task = change(TaskRecord.from_bytes(seen))
            if self._storage.swap(_task_key(model, task_id), seen, task.to_bytes()):
                return task

    def cancel(self, model: str, task_id: str, actor: str | None) -> TaskRecord:
        def cancelled(task: TaskRecord) -> TaskRecord:
            if task.state == "cancelled":
                return task
            if task.finished or task.stage == SAVING:
                what = f"has already {task.state}" if task.finished else "is saving its version"
                raise ConflictError(f"The task {what}. To undo a version, roll back.")
            return task.ending("cancelled", actor)

        task = self.update(model, task_id, cancelled)
        self.clean_up(task)
        return task

    def tasks(self, model: str) -> list[TaskRecord]:
        """Returns a model's tasks, oldest first."""
        known, found = self._finished.get(model, {}), []
        for name in self._storage.files(f"{model_prefix(model)}/tasks"):
            task_id = name.removesuffix(".json")
            with suppress(NotFoundError, DamagedStoreError):
                found.append(known.get(task_id) or self.get(model, task_id))
        if found or known:
            self._finished[model] = {task.id: task for task in found if task.finished}
        return sorted(found, key=lambda task: task.accepted.time)

    def has_tasks(self) -> bool:
        return bool(self._storage.files("queue"))

    def marked(self) -> list[TaskRecord]:
        """Returns the marked tasks, oldest first. A crash can leave a finished one among them."""
        found = []
        for task_id, model in self._marks():
            with suppress(NotFoundError, DamagedStoreError):  # One must not stop all learning.
                found.append(self.get(model, task_id))
        return sorted(found, key=lambda task: task.accepted.time)

    def unfinished(self, model: str | None = None) -> list[TaskRecord]:
        return [task for task in self.marked() if not task.finished and model in (None, task.model)]

    def discard(self, model: str, upload: Collection[str], task_id: str | None = None) -> None:
        """Deletes an upload, but for what a task other than `task_id` still needs."""
        if upload:
            with self.lock():
                needed = {n for x in self.unfinished(model) if x.id != task_id for n in x.upload}
                self.uploads(model).delete(set(upload) - needed)

    def clean_up(self, finished: TaskRecord) -> None:
        self.discard(finished.model, finished.upload)
        self._storage.delete(_mark_key(finished.model, finished.id))

    def sweep(self, nothing_is_arriving: bool = False) -> None:
        """Deletes what crashes and abandoned uploads have left."""
        with self.lock():
            recorded = {task.id for task in self.marked()}
            for task_id, model in self._marks():
                if task_id not in recorded:
                    self._storage.delete(_mark_key(model, task_id))
        for model in model_names(self._storage):
            self.discard(model, self.uploads(model).abandoned(nothing_is_arriving))

    def _marks(self) -> list[tuple[str, str]]:
        found = (re.fullmatch(r"(\w{32})-([\w.-]+)", n) for n in self._storage.files("queue"))
        return [(mark[1], mark[2]) for mark in found if mark]

    def _read(self, model: str, task_id: str) -> bytes:
        key = _task_key(model, task_id)
        data = self._storage.read(key) if re.fullmatch(r"[0-9a-f]{32}", task_id) else None
        if data is None:
            raise NotFoundError(f"The model {model!r} has no such task. Check the task's id.")
        return data


def _task_key(model: str, task_id: str) -> str:
    return f"{model_prefix(model)}/tasks/{task_id}.json"


def _mark_key(model: str, task_id: str) -> str:
    return f"queue/{task_id}-{model}"

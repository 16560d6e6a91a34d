"""The learner's loop. The store is its queue, so a learner that dies loses nothing."""

import logging
import threading
import time
import uuid
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import torch

from coen.backbone.engine.device import check_device
from coen.background import Attempts
from coen.errors import (
    CoenError,
    DamagedStoreError,
    NotFoundError,
    RaceError,
    UnavailableError,
    is_disk_full,
)
from coen.model import Model
from coen.progress import OnProgress
from coen.store.lease import Lease
from coen.store.records import Registration
from coen_client.wire import TaskState
from coen_serving.tasks.queue import SAVING, TaskRecord
from coen_serving.workspace import Workspace

LEASE_KEY = "locks/learner"
SHORT_TASK_FILES = 200
"""A longer task pauses for another model's task of at most this many files."""
MAX_STARTS = 3
PROGRESS_SECONDS = 0.5
POLL_SECONDS = 1.0
SWEEP_SECONDS = 3600
STUCK_SECONDS = 600
MAX_WAIT_SECONDS = 60
"""A task that the store fails is tried again after a second, and then ever less often."""

logger = logging.getLogger("ray.serve")


class _InterruptedError(Exception):
    """Unwinds a task that was cancelled, or whose learner is stopping or has lost the lease."""


class _Setback(NamedTuple):
    """Why a task waits, and until when."""

    task: str
    seconds: float
    until: float
    removed: list[int]
    """The versions that had been removed by then."""


class Worker:
    """Learns one task at a time, in the order accepted, while it holds the store's lease."""

    def __init__(self, workspace: Workspace, lease: Lease | None = None) -> None:
        self._workspace = workspace
        self._queue = workspace.queue
        self._lease = lease or Lease(workspace.storage, LEASE_KEY)
        self._id = uuid.uuid4().hex
        self._woken = threading.Event()
        self._stopping = False
        self._sweep_at, self._active_at = 0.0, time.monotonic()
        self._setbacks: dict[str, _Setback] = {}
        """By model. Its later tasks wait too, and other models' go on."""
        self._attempts = Attempts("Learning", self._step)

    @property
    def problem(self) -> str | None:
        if time.monotonic() - self._active_at > STUCK_SECONDS:
            return f"Learning has made no progress for {STUCK_SECONDS // 60} minutes."
        waits = "A task waits, since the store failed it. The task's stage says why."
        return self._attempts.problem or (waits if self._setbacks else None)

    def wake(self) -> None:
        """Makes the loop look at the queue now, and not at its next poll."""
        self._woken.set()

    def stop(self) -> None:
        """Ends `run`. A task under way goes back to the queue, for the next start."""
        self._stopping = True
        self._woken.set()

    def run(self) -> None:
        while not self._stopping:
            self._woken.clear()
            self._attempts.run_once()
            # A broken GPU is no task's fault: this learner ends, and the next one retries.
            check_device(self._workspace.backbone.device)
            self._woken.wait(POLL_SECONDS)

    def _step(self) -> None:
        if self._due():
            with self._lease.attempt():
                while self._may_work and (tasks := self._due()):
                    if tasks[0].finished:
                        self._queue.clean_up(tasks[0])
                    else:
                        self._work_on(tasks[0])
        if time.monotonic() > self._sweep_at:
            self._queue.sweep()
            self._sweep_at = time.monotonic() + SWEEP_SECONDS

    def _due(self) -> list[TaskRecord]:
        now = self._active_at = time.monotonic()
        tasks = self._queue.marked()
        unfinished = {task.id for task in tasks if not task.finished}
        self._setbacks = {model: x for model, x in self._setbacks.items() if x.task in unfinished}
        waiting = {model for model, x in self._setbacks.items() if x.until > now}
        return [task for task in tasks if task.model not in waiting]

    @property
    def _may_work(self) -> bool:
        return self._lease.is_held and not self._stopping

    def _work_on(self, task: TaskRecord) -> None:
        try:
            try:
                self._carry_out(task)
            except _InterruptedError:
                raise
            except Exception as error:
                check_device(self._workspace.backbone.device)
                if not self._wait_if_blameless(task, error):
                    self._end(task, "failed", error=_explain(task, error))
        except _InterruptedError:
            self._put_back(task)
        if self._workspace.backbone.device.type == "cuda":
            torch.cuda.empty_cache()  # The GPU may be shared with classifier replicas.

    def _wait_if_blameless(self, task: TaskRecord, error: Exception) -> bool:
        """Puts the task back, with its upload, if the store or a removal failed it."""
        last = self._setbacks.get(task.model) or _Setback(task.id, 0.5, 0, [])
        is_the_store = isinstance(error, UnavailableError | DamagedStoreError | RaceError | OSError)
        if is_disk_full(error) or not (is_the_store or isinstance(error, NotFoundError)):
            return False
        removed = last.removed
        if not is_the_store:
            # What it missed may be its parent, pruned meanwhile. Then a second try finds another.
            registrations = self._workspace.model(task.model).store.registrations()
            if (removed := [x.version for x in registrations if x.removed]) == last.removed:
                return False
        seconds = min(2 * last.seconds, MAX_WAIT_SECONDS)
        self._setbacks[task.model] = _Setback(task.id, seconds, time.monotonic() + seconds, removed)
        self._put_back(task, f"waiting to try again: {error}" if is_the_store else None)
        return True

    def _carry_out(self, task: TaskRecord) -> None:
        task = self._claim(task)
        model = self._workspace.model(task.model, task.accepted.actor)
        only_dismisses = task.spec.kind == "review" and not task.spec.review.labels
        if not (task.version or task.test_set or only_dismisses):
            is_test_set = task.spec.kind == "test-set"
            result = self._add_test_images(model, task) if is_test_set else self._learn(model, task)
            self._update(task, **result)  # Before its upload goes, so that it is never redone.
        self._end(task, "succeeded", progress=1)

    def _learn(self, model: Model, task: TaskRecord) -> dict[str, object]:
        saved = _saved_version(model, task) if task.stage == SAVING else None
        if saved and saved.removed and model.store.was_activated(saved.version):
            return {"version": saved.version, "activated": True}
        if saved and not saved.removed:
            manifest = model.store.manifest(saved)
        else:
            self._begin(task)
            job, uploads = model.job(task.spec), self._queue.uploads(task.model)
            with uploads.open(task.upload) if task.upload else nullcontext() as source:
                candidate = job.run(source, task.id, self._progress_of(task))
            self._update(task, stage=SAVING)
            manifest = model.save(candidate)
        self._update(task)
        return {"version": manifest.version, "activated": model.activate(manifest).activated}

    def _begin(self, task: TaskRecord) -> None:
        if task.starts > MAX_STARTS:
            raise CoenError(
                f"The learner died {MAX_STARTS} times on this task, perhaps for lack of memory. "
                "Split it into smaller tasks."
            )
        self._update(task, stage=None)

    def _add_test_images(self, model: Model, task: TaskRecord) -> dict[str, object]:
        """Doing it twice does no harm: the second time, the set already holds the images."""
        self._begin(task)
        with self._queue.uploads(task.model).open(task.upload) as source:
            save = model.prepare_test_images(
                source, task.spec.reading, task.id, self._progress_of(task)
            )
        self._update(task, stage=SAVING)
        return {"test_set": save()}

    def _claim(self, task: TaskRecord) -> TaskRecord:
        def claimed(task: TaskRecord) -> TaskRecord:
            if task.finished:
                raise _InterruptedError
            starts = task.starts + (task.learner != self._id)
            now = datetime.now(UTC)
            return task.changed(state="running", learner=self._id, starts=starts, started=now)

        return self._queue.update(task.model, task.id, claimed)

    def _progress_of(self, task: TaskRecord) -> OnProgress:
        reported_at, furthest = 0.0, 0.0

        def on_progress(stage: str, share: float) -> None:
            nonlocal reported_at, furthest
            self._active_at = time.monotonic()
            if time.monotonic() - reported_at < PROGRESS_SECONDS:
                return
            if not self._may_work:
                raise _InterruptedError
            # How much training is due is known only once the images are read, so the share can
            # fall. What is reported never does.
            furthest = max(furthest, round(0.99 * share, 3))
            with suppress(UnavailableError):  # An outage shorter than the lease costs no work.
                self._update(task, stage=stage, progress=furthest)
                if not _is_short(task):
                    self._run_a_short_task()
            reported_at = time.monotonic()

        return on_progress

    def _run_a_short_task(self) -> None:
        # The long task is the next of its own model, so no task of that model can pass it.
        next_of_each = {task.model: task for task in reversed(self._due()) if not task.finished}
        # One that a learner died on runs alone, so that it cannot take the long one with it.
        short = [task for task in next_of_each.values() if _is_short(task) and not task.starts]
        if short:
            self._work_on(min(short, key=lambda task: task.accepted.time))

    def _own(self, task: TaskRecord) -> TaskRecord:
        if task.finished or task.learner != self._id:
            raise _InterruptedError
        return task

    def _update(self, task: TaskRecord, **changes: object) -> None:
        if not self._lease.is_held:
            raise _InterruptedError
        self._queue.update(task.model, task.id, lambda now: self._own(now).changed(**changes))

    def _end(self, task: TaskRecord, state: TaskState, **changes: object) -> None:
        # The images go first: that frees room on a full disk, and whoever sees the end knows it.
        self._own(self._queue.get(task.model, task.id))
        self._queue.discard(task.model, task.upload, task.id)
        ended = self._queue.update(
            task.model, task.id, lambda now: self._own(now).ending(state, None, **changes)
        )
        self._queue.clean_up(ended)

    def _put_back(self, task: TaskRecord, why: str | None = None) -> None:
        def queued(task: TaskRecord) -> TaskRecord:
            stage = SAVING if self._own(task).stage == SAVING else why
            return task.changed(
                state="queued", stage=stage, progress=0, learner=None, starts=task.starts - 1
            )

        with suppress(_InterruptedError, NotFoundError):
            self._queue.update(task.model, task.id, queued)


def _is_short(task: TaskRecord) -> bool:
    return task.files is not None and task.files <= SHORT_TASK_FILES


def _saved_version(model: Model, task: TaskRecord) -> Registration | None:
    """Returns the version that a learner saved for this task before it died, if one did."""
    try:
        return model.store.find_task(task.id)
    except NotFoundError:
        return None


def _explain(task: TaskRecord, error: Exception) -> str:
    if isinstance(error, CoenError):
        return str(error)
    if is_disk_full(error):
        return "The server's disk is full. Free some room, and send the task again."
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "The learner ran out of memory. Give it more, or split the task."
    logger.error("Task %s of the model %s failed.", task.id, task.model, exc_info=error)
    return f"Learning failed: {error!r}"

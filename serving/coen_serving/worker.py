"""The learner's queue, and the thread that works through it."""

import logging
import threading
import time
from collections.abc import Callable

from coen.errors import CoenError, ConflictError
from coen.model import Model
from coen.store.records import Manifest
from coen_serving.journal import Journal, TaskRecord

SHORT_TASK_FILES = 200
"""A longer task pauses for another model's task of at most this many files."""
MAX_STARTS = 3
PROGRESS_SECONDS = 0.5

logger = logging.getLogger("ray.serve")


class _InterruptedError(Exception):
    """Unwinds a task that was cancelled, or whose learner is stopping."""


class Worker:
    """Learns one task at a time, in the order accepted. Any thread may enqueue, cancel or stop."""

    def __init__(self, journal: Journal, open_model: Callable[[str], Model]) -> None:
        self._journal = journal
        self._open_model = open_model
        # Guards the queue, and orders a cancellation with a commit.
        self._changed = threading.Condition()
        self._queue = {task.id: task for task in journal.unfinished()}
        self._stopping = False

    def enqueue(self, model: str, task_id: str) -> None:
        with self._changed:
            task = self._journal.get(model, task_id)
            if not task.finished:
                self._queue.setdefault(task.id, task)
                self._changed.notify()

    def cancel(self, model: str, task_id: str) -> TaskRecord:
        with self._changed:
            task = self._journal.get(model, task_id)
            if not task.finished and (saved := self._saved_version(task)):
                task = self._activate(task, saved)
            if not task.finished:
                return self._update(task, state="cancelled", stage=None)
            if task.state != "cancelled":
                raise ConflictError(
                    f"The task has already {task.state}. To undo a version, roll back."
                )
            return task

    def stop(self) -> None:
        """Ends `run`. A task under way goes back to the queue, for the next start."""
        with self._changed:
            self._stopping = True
            self._changed.notify()

    def run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._queue)
                if self._stopping:
                    return
                task = self._next_of_each_model()[0]
            self._work_on(task)

    def _next_of_each_model(self) -> list[TaskRecord]:
        first: dict[str, TaskRecord] = {}
        for task in sorted(self._queue.values(), key=lambda task: task.accepted):
            first.setdefault(task.model, task)
        return list(first.values())

    def _work_on(self, task: TaskRecord) -> None:
        try:
            self._learn(task)
        except _InterruptedError:
            self._end(task, state="queued", progress=0, starts=task.starts)
        except CoenError as error:
            self._end(task, state="failed", error=str(error))
        except Exception as error:
            logger.exception("Task %s of the model %s failed.", task.id, task.model)
            self._end(task, state="failed", error=f"Learning failed: {error!r}")

    def _learn(self, task: TaskRecord) -> None:
        if saved := self._saved_version(task):
            self._activate(task, saved)
            return
        if task.starts >= MAX_STARTS:
            raise CoenError(
                f"The learner died {task.starts} times on this task, perhaps for lack of memory. "
                "Send it in smaller parts."
            )
        model = self._open_model(task.model)
        self._update_if_wanted(task, state="running", starts=task.starts + 1)
        with self._journal.open_upload(task) as upload:
            candidate = model.study(upload, task.id, task.recipe, self._progress_of(task))
        with self._changed:
            self._update_if_wanted(task, stage="saving")
            self._activate(task, model.save(candidate))

    def _saved_version(self, task: TaskRecord) -> Manifest | None:
        """The version that a learner wrote for this task just before it died."""
        history = self._open_model(task.model).versions() if task.starts else []
        return next((manifest for manifest in history if manifest.task == task.id), None)

    def _activate(self, task: TaskRecord, manifest: Manifest) -> TaskRecord:
        with self._changed:
            activated = self._open_model(task.model).activate(manifest).activated
            return self._update(
                task,
                state="succeeded",
                progress=1,
                stage=None,
                version=manifest.version,
                activated=activated,
            )

    def _progress_of(self, task: TaskRecord) -> Callable[[str, float], None]:
        reported_at, furthest = 0.0, 0.0

        def on_progress(stage: str, share: float) -> None:
            nonlocal reported_at, furthest
            if time.monotonic() - reported_at < PROGRESS_SECONDS:
                return
            # How much training is due is known only once the images are read, so the share can
            # fall. What is reported never does.
            furthest = max(furthest, round(0.99 * share, 3))
            self._update_if_wanted(task, stage=stage, progress=furthest)
            if task.files > SHORT_TASK_FILES:
                self._let_a_short_task_pass()
            reported_at = time.monotonic()

        return on_progress

    def _let_a_short_task_pass(self) -> None:
        # The long task is the next of its own model, so no task of that model can pass it.
        with self._changed:
            short = [task for task in self._next_of_each_model() if task.files <= SHORT_TASK_FILES]
        if short:
            self._work_on(short[0])

    def _update_if_wanted(self, task: TaskRecord, **changes: object) -> None:
        with self._changed:
            if self._stopping or task.id not in self._queue:
                raise _InterruptedError
            self._update(task, **changes)

    def _end(self, task: TaskRecord, **changes: object) -> None:
        with self._changed:
            try:
                if task.id in self._queue:
                    self._update(task, stage=None, **changes)
            except OSError:
                logger.exception("The end of task %s could not be recorded.", task.id)
                del self._queue[task.id]

    def _update(self, task: TaskRecord, **changes: object) -> TaskRecord:
        task = self._queue.get(task.id, task).model_copy(update=changes)
        self._journal.save(task)
        if task.finished:
            self._queue.pop(task.id, None)
        else:
            self._queue[task.id] = task
        return task

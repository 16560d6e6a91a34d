"""Accepting a task: validating it, and adding it to the queue."""

import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import IO

from coen.data.limits import MAX_TASK_BYTES
from coen.errors import ConflictError, InvalidInputError, TooLargeError, UnavailableError
from coen.jobs.spec import JobSpec
from coen.review.queue import ReviewQueue
from coen.store.records import Stamp
from coen_schema.reading import DryRun
from coen_serving.tasks.queue import TaskRecord
from coen_serving.workspace import Workspace

MAX_CHECKED_BYTES = 256 * 2**20
"""Parts that add up to more are opened by the learner alone."""

type Upload = IO[bytes] | list[str] | None
"""The request's body, or the hashes of parts sent earlier, or nothing for an edit or review."""


def accept(
    workspace: Workspace, model: str, spec: JobSpec, upload: Upload, actor: str | None
) -> TaskRecord:
    queue, uploads = workspace.queue, workspace.queue.uploads(model)
    queue.check_room()
    task = TaskRecord(id=uuid.uuid4().hex, model=model, spec=spec, accepted=Stamp(actor=actor))
    if spec.kind == "review":
        queue.add(task := task.changed(files=_record_review(workspace, task)))
    elif upload is None:
        # Behind other tasks, an edit may rightly name what does not exist yet.
        if not queue.unfinished(model):
            workspace.model(model).job(spec).check(None)
        queue.add(task := task.changed(files=0))
    elif isinstance(upload, list):
        files = _check_parts(workspace, model, spec, upload)
        queue.add(task := task.changed(files=files, upload=upload))
    else:
        files = _checker(workspace, model, spec)(upload)
        task = task.changed(files=files, upload=[uploads.add_whole(upload)])
        try:
            queue.add(task)
        except Exception:
            with suppress(OSError, UnavailableError):
                queue.discard(model, task.upload)
            raise
    return task


def preview(
    workspace: Workspace, model: str, spec: JobSpec, upload: IO[bytes] | list[str]
) -> DryRun:
    """Says how the upload would be read, and keeps none of it."""
    opened, is_test_set = workspace.model(model), spec.kind == "test-set"
    parts = upload if isinstance(upload, list) else []
    try:
        if not is_test_set:
            opened.job(spec)  # It refuses what the task would be refused for, such as its recipe.
        with (
            workspace.queue.uploads(model).open(parts)
            if isinstance(upload, list)
            else nullcontext(upload) as archive
        ):
            return opened.preview(archive, "test" if is_test_set else "train", spec.reading)
    finally:
        workspace.queue.discard(model, parts)


def _record_review(workspace: Workspace, task: TaskRecord) -> int:
    """Its images then stay in the queue, under their labels, whatever becomes of the task."""
    opened, review = workspace.model(task.model), task.spec.review
    named = {*review.labels, *review.dismiss}
    for earlier in workspace.queue.unfinished(task.model):
        if not named.isdisjoint(earlier.spec.review.labels):
            raise ConflictError(f"The task {earlier.id} is learning some of these images. Wait.")
    files = opened.job(task.spec).check(None)
    ReviewQueue(opened.store, opened.runtime).record(review, task.accepted.actor)
    return files


def _checker(workspace: Workspace, model: str, spec: JobSpec) -> Callable[[IO[bytes]], int]:
    opened = workspace.model(model)
    if spec.kind == "test-set":
        return partial(opened.check_test_images, options=spec.reading)
    return opened.job(spec).check


def _check_parts(workspace: Workspace, model: str, spec: JobSpec, parts: list[str]) -> int | None:
    check, uploads = _checker(workspace, model, spec), workspace.queue.uploads(model)
    try:
        if (size := uploads.size(parts)) > MAX_TASK_BYTES:
            raise TooLargeError(f"The task is over {MAX_TASK_BYTES >> 30} GiB. Split it.")
        if size > MAX_CHECKED_BYTES:
            return None
        with uploads.open(parts) as archive:
            return check(archive)
    except InvalidInputError:
        workspace.queue.discard(model, parts)
        raise

"""Accepting a task: what can be checked at once is, and then it is made durable."""

import uuid
from contextlib import suppress
from typing import IO

from coen.errors import InvalidInputError, TooLargeError, UnavailableError
from coen.files import MAX_TASK_BYTES
from coen.order import Order
from coen.store.records import Stamp
from coen_serving.journal import TaskRecord
from coen_serving.workspace import Workspace

MAX_CHECKED_BYTES = 256 * 2**20
"""Parts that add up to more are opened by the learner alone."""

Upload = IO[bytes] | list[str] | None
"""The request's body, or the hashes of parts sent earlier, or nothing for an edit."""


def accept(
    workspace: Workspace, model: str, order: Order, upload: Upload, actor: str | None
) -> TaskRecord:
    journal, uploads = workspace.journal, workspace.journal.uploads(model)
    journal.check_room()
    task = TaskRecord(id=uuid.uuid4().hex, model=model, order=order, accepted=Stamp(actor=actor))
    if upload is None:
        # Behind other tasks, an edit may rightly name what does not exist yet.
        if not journal.unfinished(model):
            workspace.model(model).study(order).check(None)
        journal.add(task := task.changed(files=0))
    elif isinstance(upload, list):
        files = _check_parts(workspace, model, order, upload)
        journal.add(task := task.changed(files=files, upload=upload))
    else:
        files = workspace.model(model).study(order).check(upload)
        task = task.changed(files=files, upload=[uploads.add_whole(upload)])
        try:
            journal.add(task)
        except Exception:
            with suppress(OSError, UnavailableError):
                journal.discard(model, task.upload)
            raise
    return task


def _check_parts(workspace: Workspace, model: str, order: Order, parts: list[str]) -> int | None:
    study, uploads = workspace.model(model).study(order), workspace.journal.uploads(model)
    try:
        if (size := uploads.size(parts)) > MAX_TASK_BYTES:
            raise TooLargeError(f"The task is over {MAX_TASK_BYTES >> 30} GiB. Split it.")
        if size > MAX_CHECKED_BYTES:
            return None
        with uploads.open(parts) as archive:
            return study.check(archive)
    except InvalidInputError:
        workspace.journal.discard(model, parts)
        raise

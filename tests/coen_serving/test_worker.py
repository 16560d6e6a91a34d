"""What a learner does with the journal that a dead one left."""

import io
import threading
import time

import pytest

from benchmarks.harness import as_tar
from coen.store.storage import FolderStorage
from coen_serving.journal import Journal
from coen_serving.worker import MAX_STARTS, Worker
from tests.samples import digits

UPLOAD = as_tar(digits("01", 2))


@pytest.fixture
def journal(tmp_path):
    return Journal(FolderStorage(tmp_path / "store"))


def left_running(journal, starts):
    task = journal.add("default", None, 4, io.BytesIO(UPLOAD))
    journal.save(task.model_copy(update={"state": "running", "starts": starts}))
    return task


def finish(journal, model, task):
    worker = Worker(journal, lambda name: model)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    for _ in range(600):
        if not journal.unfinished():
            break
        time.sleep(0.1)
    worker.stop()
    thread.join()
    return journal.get("default", task.id)


@pytest.mark.parametrize("steps_done", [0, 1, 2], ids=["learning", "saved", "activated"])
def test_an_interrupted_task_finishes_exactly_once(journal, model, steps_done):
    task = left_running(journal, starts=1)
    if steps_done >= 1:
        manifest = model.save(model.study(io.BytesIO(UPLOAD), task.id))
    if steps_done >= 2:
        model.activate(manifest)
    ended = finish(journal, model, task)
    assert (ended.state, ended.version, ended.activated) == ("succeeded", 1, True)
    assert (model.active, len(model.versions())) == (1, 1)


def test_a_task_that_keeps_killing_the_learner_fails(journal, model):
    ended = finish(journal, model, left_running(journal, starts=MAX_STARTS))
    assert (ended.state, model.active) == ("failed", None)
    assert "died 3 times" in ended.error


def test_uploads_with_no_task_are_dropped(journal, tmp_path):
    task = left_running(journal, starts=1)
    uploads = tmp_path / "store/models/default/uploads"
    (uploads / "stray").write_bytes(UPLOAD)
    journal.drop_stray_uploads()
    assert [path.name for path in uploads.iterdir()] == [task.id]

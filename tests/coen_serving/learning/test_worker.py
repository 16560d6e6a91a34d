"""The journal and the learner's loop, on a folder and on S3."""

import errno
import io
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import pytest
import torch

from benchmarks.harness import as_tar, wait_until
from coen.errors import BusyError, ConflictError, DamagedStoreError, UnavailableError
from coen.jobs.spec import JobSpec
from coen.store import open_storage
from coen.store.lease import Lease
from coen.store.versions import Versions
from coen_serving.learning import worker
from coen_serving.learning.intake import accept
from coen_serving.learning.worker import LEASE_KEY, MAX_STARTS
from coen_serving.tasks import queue, uploads
from coen_serving.workspace import Workspace
from tests.samples import digits
from tests.working import drain_queue, working


@pytest.fixture
def workspace(storage, backbone):
    return Workspace(storage, backbone)


@pytest.fixture
def local(tmp_path, backbone):
    return Workspace(open_storage(tmp_path), backbone)


def submit(workspace, labels="01"):
    return accept(workspace, "m", JobSpec(), io.BytesIO(as_tar(digits(labels, 2))), None).id


def is_clean(workspace):
    return not workspace.storage.files("queue") | workspace.storage.files("models/m/uploads")


def test_a_task_that_keeps_killing_the_learner_fails(local):
    task = submit(local)
    local.queue.update("m", task, lambda x: x.changed(state="running", starts=MAX_STARTS))
    drain_queue(local)
    assert "died 3 times" in local.queue.get("m", task).error
    assert local.model("m").active is None
    assert is_clean(local)


def test_running_out_of_gpu_memory_fails_only_that_task(local, backbone, monkeypatch):
    def encode(pixels):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(backbone, "encode", encode)
    submit(local), submit(local)
    drain_queue(local)
    failed, succeeded = local.queue.tasks("m")
    assert "out of memory" in failed.error
    assert succeeded.version == 1


def test_a_broken_gpu_ends_the_learner_and_not_the_task(local, backbone, monkeypatch):
    def broken(_):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    task = submit(local)
    with monkeypatch.context() as patch, pytest.raises(torch.AcceleratorError):
        patch.setattr(backbone, "encode", broken)
        patch.setattr(worker, "check_device", broken)
        worker.Worker(local).run()
    drain_queue(local)
    assert local.queue.get("m", task).version == 1


@pytest.mark.parametrize("moment", ["encode", "activate"])
def test_a_task_outlives_a_prune_of_its_parent_or_its_own_version(
    local, backbone, monkeypatch, moment
):
    submit(local, "0"), submit(local, "1")
    drain_queue(local)
    model, target = local.model("m"), type(backbone) if moment == "encode" else Versions

    def pruning(*arguments):
        monkeypatch.undo()
        model.rollback(1 if moment == "encode" else 2)
        model.prune(keep=0)
        return getattr(target, moment)(*arguments)

    monkeypatch.setattr(target, moment, pruning)
    task = submit(local, "2")
    drain_queue(local)
    assert (local.queue.get("m", task).error, local.queue.get("m", task).activated) == (None, True)
    assert "2" in model.store.version(None).labels


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O error"), DamagedStoreError("damaged")])
def test_a_task_that_the_store_fails_waits_with_its_upload_and_others_pass(
    local, monkeypatch, error
):
    real_open = local.storage.open

    def failing(key):
        if key.startswith("models/m/"):
            raise error
        return real_open(key)

    task = submit(local)
    other = accept(local, "other", JobSpec(), io.BytesIO(as_tar(digits("01", 2))), None).id
    monkeypatch.setattr(local.storage, "open", failing)
    with working(local) as learner:
        wait_until(lambda: local.queue.get("other", other).finished)
        wait_until(lambda: "waiting to try again" in (local.queue.get("m", task).stage or ""))
        assert "A task waits" in learner.problem
        monkeypatch.undo()
        wait_until(lambda: local.queue.get("m", task).finished and not learner.problem)
    assert local.queue.get("m", task).version == 1


def test_the_loop_outlasts_any_error_and_tells_of_it(local, monkeypatch):
    task = submit(local)
    monkeypatch.setattr(local.storage, "files", lambda _: 1 / 0)
    with working(local) as learner:
        wait_until(lambda: learner.problem)
        assert "ZeroDivisionError" in learner.problem
        monkeypatch.undo()
        wait_until(lambda: local.queue.get("m", task).finished)


def test_a_full_queue_refuses_until_it_has_room(local, monkeypatch):
    monkeypatch.setattr(queue, "MAX_QUEUED_TASKS", 2)
    first, _ = submit(local), submit(local)
    with pytest.raises(BusyError):
        submit(local)
    local.queue.cancel("m", first, None)
    submit(local)
    assert len(local.storage.files("models/m/uploads")) == 2


def test_abandoned_uploads_expire_and_a_waiting_task_s_do_not(local, monkeypatch):
    task = local.queue.get("m", submit(local))
    local.storage.write(f"models/m/uploads/{'0' * 64}", b"part")
    local.queue.sweep(nothing_is_arriving=True)
    assert len(local.storage.files("models/m/uploads")) == 2
    monkeypatch.setattr(uploads, "UNCLAIMED_SECONDS", -1)
    local.queue.sweep()
    assert list(local.storage.files("models/m/uploads")) == task.upload


def test_a_standby_takes_over_from_a_stalled_learner_which_then_cannot_commit(workspace, backbone):
    stalled, released = threading.Event(), threading.Event()

    class CutOff:
        """The store, as a learner sees it that loses its network once it has begun the task."""

        def __getattr__(self, name):
            if stalled.is_set() and not released.is_set():
                raise UnavailableError("cut off")
            return getattr(workspace.storage, name)

    class Stalling:
        def __getattr__(self, name):
            if name == "encode":
                stalled.set()
                released.wait(120)
            return getattr(backbone, name)

    task, old = submit(workspace), Workspace(CutOff(), Stalling())
    with working(old, Lease(old.storage, LEASE_KEY, seconds=2)):
        assert stalled.wait(60)
        with working(workspace, Lease(workspace.storage, LEASE_KEY, seconds=2)):
            wait_until(lambda: workspace.queue.get("m", task).finished)
        released.set()
    ended = workspace.queue.get("m", task)
    assert (ended.state, ended.version, ended.starts) == ("succeeded", 1, 2)
    assert len(workspace.model("m").versions()) == 1
    assert is_clean(workspace)


@pytest.mark.parametrize("seed", range(2))
def test_racing_tasks_cancellations_and_rollbacks_have_a_serial_order(workspace, backbone, seed):
    submit(workspace, "0")
    drain_queue(workspace)
    model, label_of, cancelled = workspace.model("m"), {}, set()

    def user(labels):
        chance = random.Random(f"{seed}{labels}")
        for label in labels:
            label_of[task := submit(workspace, label)] = label
            first.wake(), second.wake()
            for _ in range(2):
                time.sleep(chance.uniform(0, 0.25))
                with suppress(ConflictError):
                    if (draw := chance.random()) < 0.2:
                        cancelled.add(workspace.queue.cancel("m", task, None).id)
                    elif draw < 0.6:
                        model.rollback(chance.choice([None, *model.store.numbers()]))

    rival = Workspace(workspace.storage, backbone)
    with working(workspace) as first, working(rival) as second, ThreadPoolExecutor(3) as users:
        list(users.map(user, ["123", "456", "789"]))
        wait_until(lambda: not workspace.queue.marked())

    tasks, moves = workspace.queue.tasks("m")[1:], model.store.moves()
    versions = {version.version: version for version in model.versions()}
    made = {task.version: task for task in tasks if task.id not in cancelled}
    assert {task.id for task in tasks if task.state != "succeeded"} == cancelled
    assert {1, *made} == versions.keys()
    assert [move.generation for move in moves] == list(range(1, len(moves) + 1))
    went_live = {b.version: a.version for a, b in pairwise(moves) if b.action == "activate"}
    for number, task in made.items():
        version = versions[number]
        assert version.labels == sorted([*versions[version.parent].labels, label_of[task.id]])
        assert went_live.get(number) == (version.parent if task.activated else None)
    assert is_clean(workspace)

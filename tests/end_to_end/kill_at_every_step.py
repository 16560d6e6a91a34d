"""Kills a process before each of a task's writes in turn, and checks what a restart makes of it.

It is a program of its own, so that it can fork before torch has started any thread.
"""

import io
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import torch

from benchmarks.harness import as_tar
from coen import Backbone
from coen.jobs.spec import JobSpec
from coen.store.folder import FolderStorage
from coen_serving.learning.intake import accept
from coen_serving.learning.worker import LEASE_KEY
from coen_serving.workspace import Workspace
from tests.samples import TINY, digits
from tests.working import drain_queue


class Doomed(FolderStorage):
    def __init__(self, root, steps):
        super().__init__(root)
        self.steps = steps

    def _publish(self, staged, key):
        self._step()
        super()._publish(staged, key)

    def delete(self, key):
        self._step()
        super().delete(key)

    def _step(self):
        self.steps -= 1
        if self.steps < 0:
            os.kill(os.getpid(), signal.SIGKILL)


def teach(workspace, label):
    accept(workspace, "m", JobSpec(), io.BytesIO(as_tar(digits(label, 1))), None)
    drain_queue(workspace)


def main(folder):
    torch.set_num_threads(1)
    backbone = Backbone(TINY, device="cpu")
    teach(Workspace(FolderStorage(folder / "start"), backbone), "0")
    for steps in itertools.count():
        root = shutil.copytree(folder / "start", folder / str(steps))
        if not (child := os.fork()):
            teach(Workspace(Doomed(root, steps), backbone), "1")
            os._exit(0)
        _, status = os.waitpid(child, 0)

        restarted = Workspace(storage := FolderStorage(root), backbone)
        model = restarted.model("m")
        assert model.classify(digits("0", 1)[0].data)[0].label == "0"
        storage.clear_scratch()
        storage.delete(LEASE_KEY)
        restarted.queue.sweep(nothing_is_arriving=True)
        drain_queue(restarted)

        tasks = restarted.queue.tasks("m")
        expected = [("succeeded", number + 1, True) for number in range(len(tasks))]
        assert [(task.state, task.version, task.activated) for task in tasks] == expected
        assert model.active == len(model.versions()) == len(tasks)
        assert not storage.files("models/m/uploads") | storage.files("queue")
        print(len(tasks))
        shutil.rmtree(root)
        if not os.WIFSIGNALED(status):
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A learner's worker in a thread of the test."""

import threading
from contextlib import contextmanager

from benchmarks.harness import wait_until
from coen_serving.learning.worker import Worker


@contextmanager
def working(workspace, lease=None):
    worker = Worker(workspace, lease)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        yield worker
    finally:
        worker.stop()
        thread.join()


def drain_queue(workspace):
    with working(workspace):
        wait_until(lambda: not workspace.queue.marked())

"""Gathering a replica's review candidates and traffic counts, and saving them in the background."""

import heapq
import threading
import time
import uuid
from collections import defaultdict
from copy import deepcopy

from coen.background import Attempts
from coen.review.entries import Candidate
from coen.review.queue import ReviewQueue
from coen.review.ranking import doubt
from coen.store.traffic import Counts, write_counts
from coen.store.versions import Versions
from coen_serving.workspace import Workspace

SAVE_SECONDS, MAX_SAVE_SECONDS = 5.0, 60.0
CPU_SHARE = 0.01
"""Of one core. A large queue is saved less often."""
MAX_WAITING = 1024
"""Candidates of all models, at 150 kB each. Past it, the less doubted half is let go."""


class Recorder:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._id = workspace, uuid.uuid4().hex
        self._waiting: dict[tuple[str, str], Candidate] = {}
        """By model and image."""
        self._counts: dict[tuple[str, str], Counts] = defaultdict(Counts)
        """By model and split."""
        self._unsaved: set[tuple[str, str]] = set()
        self._changing, self._saving = threading.Lock(), threading.Lock()
        self._pause = SAVE_SECONDS
        self.attempts = Attempts("Saving the review queue and traffic counts", self._save_all)
        self.attempts.repeat(lambda: time.sleep(self._pause))

    def offer(self, model: str, candidate: Candidate) -> None:
        with self._changing:
            self._waiting[model, candidate.entry.item.id] = candidate
            if len(self._waiting) > MAX_WAITING:
                best = heapq.nlargest(
                    MAX_WAITING // 2, self._waiting.items(), lambda x: doubt(x[1].entry.item)
                )
                self._waiting = dict(best)

    def count(self, model: str, split_id: str, counts: Counts) -> None:
        with self._changing:
            self._counts[model, split_id].add(counts)
            self._unsaved.add((model, split_id))

    def save(self, model: str) -> None:
        """Returns once all that was gathered for the model is in the store."""
        versions = Versions(self._workspace.storage, model)
        with self._saving:
            with self._changing:
                offered = {key: x for key, x in self._waiting.items() if key[0] == model}
                counted = {
                    key: deepcopy(self._counts[key]) for key in self._unsaved if key[0] == model
                }
            for key, counts in counted.items():
                is_current = write_counts(versions, key[1], self._id, counts)
                with self._changing:
                    if not is_current or self._counts[key] == counts:
                        self._unsaved.discard(key)
                    if not is_current:
                        del self._counts[key]
            if offered:
                ReviewQueue(versions, self._workspace.runtime).add(list(offered.values()))
                with self._changing:
                    self._waiting = {k: x for k, x in self._waiting.items() if k not in offered}

    def _save_all(self) -> None:
        started, failures = time.thread_time(), []
        with self._changing:
            models = {model for model, _ in (*self._waiting, *self._unsaved)}
        for model in models:
            try:
                self.save(model)
            except Exception as error:  # One model must not keep the others from being saved.
                failures.append(error)
        affordable = (time.thread_time() - started) / CPU_SHARE
        self._pause = min(max(affordable, SAVE_SECONDS), MAX_SAVE_SECONDS)
        if failures:
            raise failures[0]

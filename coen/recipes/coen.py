"""The default recipe: read-only prompts, the ToP check, enhancement and closed-form heads."""

from coen.backbone import Backbone
from coen.classifier import PoolClassifier
from coen.knowledge import Knowledge
from coen.lesson import Lesson, Settings
from coen.memory import Memory
from coen.pool import Pool
from coen.recipe import Files, Learnt
from coen.report import Outcome, Transfer
from coen.sample import Sample
from coen.task import Task
from coen.waiting import WaitingRoom


class Coen:
    settings = Settings()
    keeps_embeddings = True

    def __init__(self, backbone: Backbone) -> None:
        self.reader = backbone.reader
        self.waiting = WaitingRoom()

    def load(self, files: Files) -> PoolClassifier:
        return PoolClassifier.from_files(files)

    def learn(self, parent: Files | None, task: Task) -> tuple[Learnt, Outcome]:
        reader, settings = self.reader, self.settings
        before = Knowledge.from_files(parent) if parent else Knowledge.empty(reader.width)
        outcome = Outcome(transfer=Transfer(passed=None, reason="The task holds no new image."))
        after, batches = before, task.batches()
        if (sample := Sample.take(batches, settings.token_cache_bytes)).examples:
            pool = Pool.from_files(parent) if parent else None
            lesson = Lesson(reader, settings, self.waiting, before.memory, pool, task.progress)
            outcome, placement, embedded = lesson.study(sample)
            del sample  # Its tokens are gigabytes.
            added = Memory.join([embedded, *placement.embed(reader, batches)])
            after = after.adding(added, lesson.trained)
        task.progress.advance("fitting heads")
        if task.replace:
            after = after.replacing(task.usable)
        if len(task.usable) <= settings.correction_images:
            after = after.pinning(task.usable)
        return after.settle(before), outcome


RECIPE = Coen

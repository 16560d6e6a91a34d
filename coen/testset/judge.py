"""What the test set and the owner's settings say of a version, saved or not."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from cachetools import LRUCache, cached

from coen.evaluation.acceptance import find_acceptance
from coen.evaluation.verdicts import Verdicts, read_verdicts
from coen.inference import Predictor
from coen.progress import Progress
from coen.runtime import LOADED_VERSIONS, Runtime
from coen.store.owner import OwnerRecord
from coen.store.records import Files, Lineage, Tag
from coen.store.versions import Versions
from coen.testset.answering import Answering
from coen.testset.scoring import Marks, score
from coen.testset.store import KeptImages
from coen_schema.report import Acceptance, Assessment, TestScore


@dataclass(frozen=True)
class Subject:
    """A version to judge."""

    task: str
    assessment: Assessment
    lineage: Lineage
    files: Files
    load: Callable[[], Predictor]

    @staticmethod
    def stored(versions: Versions, runtime: Runtime, tag: Tag) -> Subject:
        manifest, load = versions.manifest(tag), partial(runtime.load, versions, tag)
        files = versions.files(manifest)
        return Subject(manifest.task, manifest.report.assessment, manifest, files, load)

    @property
    def labels(self) -> list[str]:
        return [label.label for label in self.assessment.labels]


class Judge:
    """Goes by the test set as it was at the start. `save` keeps what had to be computed."""

    def __init__(self, versions: Versions, runtime: Runtime, progress: Progress) -> None:
        self._kept = KeptImages(versions)
        self.images = self._kept.images()
        self._answering = Answering(self._kept, runtime.backbone, progress)
        self._marked: dict[str, Marks] = {}

    def score(self, subject: Subject, parent: Subject | None) -> TestScore | None:
        if not self.images:
            return None
        marks, *before = self._marks([subject, parent] if parent else [subject])
        return score(marks, before[0] if before else None)

    def acceptance(self, subject: Subject, precision: float | None) -> Acceptance | None:
        if precision is None:
            return None
        marks = self._marks([subject])[0].by_image.values() if self.images else ()
        place = {label: index for index, label in enumerate(subject.labels)}
        tested = Verdicts(
            torch.tensor([place[mark.truth] for mark in marks]).long(),
            torch.tensor([place[mark.predicted] for mark in marks]).long(),
            torch.tensor([mark.confidence for mark in marks]),
        )
        return find_acceptance(precision, subject.assessment, read_verdicts(subject.files), tested)

    def save(self) -> None:
        self._kept.save(self._answering.computed)

    def _marks(self, subjects: list[Subject]) -> list[Marks]:
        new = [subject for subject in subjects if subject.task not in self._marked]
        answers = self._answering.answers({x.task: x.load for x in new}, self.images)
        for x, own in zip(new, answers, strict=True):
            self._marked[x.task] = Marks.of(x.labels, x.lineage, x.files, self.images, own)
        return [self._marked[subject.task] for subject in subjects]


@cached(
    LRUCache(4 * LOADED_VERSIONS),
    key=lambda versions, runtime, tag, owner: (tag.manifest_sha256, owner),
    condition=threading.Condition(),
)
def acceptance_of(
    versions: Versions, runtime: Runtime, tag: Tag, owner: OwnerRecord
) -> Acceptance | None:
    if owner.precision is None:
        return None
    judge = Judge(versions, runtime, Progress())
    return judge.acceptance(Subject.stored(versions, runtime, tag), owner.precision)

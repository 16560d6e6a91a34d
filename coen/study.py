"""From an order to a version that is ready to save. Nothing here writes to the store."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np

from coen.answers import Question, answer
from coen.assessment import with_changes
from coen.bundle import read_bundle
from coen.dataset import Dataset, open_dataset, single_image
from coen.defaults import DEFAULT_RECIPE
from coen.edits import edited
from coen.errors import ConflictError, InvalidInputError
from coen.guard import find_damage
from coen.holdings import versions_holding
from coen.knowledge import Knowledge, read_dropped
from coen.labels import check_labels
from coen.memory import read_examples
from coen.order import Edit, Order
from coen.progress import OnProgress, Progress
from coen.recipe import Files, Learnt
from coen.report import Report, Transfer
from coen.runtime import Runtime
from coen.store.records import Draft, Manifest, Pointer
from coen.store.versions import Versions
from coen.task import Task

Source = Path | IO[bytes] | Dataset
Facts = dict[str, Any]
"""Fields of the report that depend on the kind of order."""
_REFITS = ("correct", "edit")
_NO_IMAGES = Transfer(passed=None, reason="No image was read.")


@dataclass(frozen=True)
class Candidate:
    draft: Draft
    files: Files
    base: Pointer | None


class Study:
    """One order, carried out on the version that is active as it begins."""

    def __init__(self, versions: Versions, runtime: Runtime, order: Order) -> None:
        self._versions, self._runtime, self._order = versions, runtime, order
        self._base = versions.active() if order.kind == "edit" else versions.pointer()
        self._parent = parent = versions.manifest(self._base) if self._base else None
        self._files = versions.files(parent) if parent else None
        self._old_labels = parent.labels if parent else []
        self._recipe = order.recipe or (parent.recipe if parent else DEFAULT_RECIPE)
        self._method = runtime.recipe(self._recipe)
        if parent:
            runtime.check_backbone(parent)
        self._check_recipe(self._recipe)
        if not self._method.keeps_embeddings and (order.replace or order.kind in _REFITS):
            raise ConflictError(
                f"The recipe {self._recipe!r} keeps no embeddings, which corrections, edits and "
                f"`replace` need. Roll back, or teach a model with the recipe {DEFAULT_RECIPE!r}."
            )

    def check(self, source: Source | None) -> int:
        """Raises what `run` would, as far as shows without learning. Counts the files to read."""
        if self._order.kind == "edit":
            self._edited()
        elif source and self._order.kind == "import":
            self._bundle(source)
        elif source:
            with self._dataset(source) as dataset:
                dataset.check_has_an_image()
                return len(dataset.labelled)
        return 0

    def run(self, source: Source | None, task_id: str, on_progress: OnProgress | None) -> Candidate:
        started = time.monotonic()
        if source is None:
            learnt, facts = self._edit()
        elif self._order.kind == "import":
            learnt, facts = self._import(source)
        else:
            learnt, facts = self._learn(source, task_id, Progress(on_progress))

        before = self._parent.report.assessment if self._parent else None
        labels = [item.label for item in learnt.assessment.labels]
        damage = find_damage(before, learnt.old_confidence) if before else None
        if learnt.dropped:
            learnt.dropped.versions = versions_holding(self._versions, read_dropped(learnt.files))
        report = Report(
            **facts,
            kind=self._order.kind,
            new_labels=sorted(set(labels).difference(self._old_labels)),
            dropped=learnt.dropped,
            assessment=with_changes(learnt.assessment, before),
            held_back=damage or (None if self._order.activate else "The task asked for that."),
            seconds=round(time.monotonic() - started, 3),
        )
        draft = Draft(
            task=task_id,
            created=datetime.now(UTC),
            recipe=self._recipe,
            backbone=self._runtime.backbone.record,
            engine=self._runtime.backbone.engine,
            labels=labels,
            pool_size=len(learnt.assessment.pool),
            report=report,
        )
        return Candidate(draft, learnt.files, self._base)

    @contextmanager
    def _dataset(self, source: Source) -> Iterator[Dataset]:
        order = self._order
        if order.kind == "correct" and not isinstance(source, Dataset):
            source = single_image(source, order.label or "", order.name)
        with (
            nullcontext(source) if isinstance(source, Dataset) else open_dataset(source, "train")
        ) as dataset:
            check_labels([*self._old_labels, *(label for _, label in dataset.labelled)])
            yield dataset

    def _learn(self, source: Source, task_id: str, progress: Progress) -> tuple[Learnt, Facts]:
        held = {example.sha256: example.label for example in read_examples(self._files or {})}
        with self._dataset(source) as dataset:
            backbone, replacing = self._runtime.backbone, self._order.replace
            task = Task(task_id, dataset, held, backbone, progress, replacing)
            learnt, outcome = self._method.learn(self._files, task)
        labels = {example.label for example in task.usable}
        if self._order.kind == "correct":  # Like a relabelling, it says outright what is right.
            learnt = replace(learnt, old_confidence={})
        elif replacing:  # Those labels are meant to change.
            others = {x: value for x, value in learnt.old_confidence.items() if x not in labels}
            learnt = replace(learnt, old_confidence=others)
        return learnt, dict(
            outcome,
            images=len(task.learnt),
            already_held=len(task.already_held),
            relabelled=sum(example.sha256 in held for example in task.learnt),
            replace=replacing,
            labels=sorted(labels),
            skipped=task.skipped,
        )

    def _edited(self) -> tuple[Knowledge, Knowledge]:
        assert self._files is not None
        before = Knowledge.from_files(self._files)
        return before, edited(before, self._order.edit, self._versions)

    def _edit(self) -> tuple[Learnt, Facts]:
        before, after = self._edited()
        learnt, edit = after.settle(before), self._order.edit
        # Applying a task is guarded as the task was. Any other edit says outright what to change.
        if edit != Edit(apply_tasks=edit.apply_tasks) or learnt.dropped:
            learnt = replace(learnt, old_confidence={})
        held = {example.sha256: example.label for example in before.memory.examples}
        changed = [x for x in after.memory.examples if held.get(x.sha256) != x.label]
        return learnt, {
            "transfer": _NO_IMAGES,
            "images": len(changed),
            "relabelled": sum(example.sha256 in held for example in changed),
            "labels": sorted({example.label for example in changed}),
        }

    def _bundle(self, source: Source) -> tuple[Manifest, Files]:
        assert not isinstance(source, Dataset)
        manifest, files = read_bundle(source)
        self._runtime.check_backbone(manifest)
        self._check_recipe(manifest.recipe)
        return manifest, files

    def _check_recipe(self, wanted: str) -> None:
        if self._parent and wanted != self._parent.recipe:
            raise ConflictError(
                f"This model's recipe is {self._parent.recipe!r}. For {wanted!r}, use a new model."
            )

    def _import(self, source: Source) -> tuple[Learnt, Facts]:
        manifest, files = self._bundle(source)
        check_labels(manifest.labels)
        backbone, assessment = self._runtime.backbone, manifest.report.assessment
        blank = np.zeros((backbone.record.size, backbone.record.size, 3), np.uint8)
        try:
            classifier = (recipe := self._runtime.recipe(manifest.recipe)).load(files)
            (trial,) = answer(backbone, [Question(blank, classifier, top_k=1)])
            if recipe.keeps_embeddings:
                Knowledge.from_files(files)
            labels = [item.label for item in assessment.labels]
            if not (classifier.labels == manifest.labels == labels and 0 < trial.confidence <= 1):
                raise ValueError("its parts disagree")
        except Exception as error:  # Its checksums are right, but anyone can write checksums.
            raise InvalidInputError(f"The version in this file does not work ({error}).") from None
        self._recipe = manifest.recipe
        return Learnt(files, assessment, {}, None), {"transfer": _NO_IMAGES}

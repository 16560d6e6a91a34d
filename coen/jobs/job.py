"""Computing the next version. Nothing here writes to the store."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, NamedTuple

from coen.data.dataset import Source, open_dataset
from coen.data.in_memory import file_bytes, single_image
from coen.data.labelled import Dataset
from coen.data.labels import check_labels, check_not_misspelt, normalised
from coen.data.screening import check_has_an_image
from coen.defaults import DEFAULT_RECIPE
from coen.errors import ConflictError, InvalidInputError
from coen.evaluation.assessment import without_changes
from coen.evaluation.guard import Evidence, reason_to_hold
from coen.jobs.edits import edited
from coen.jobs.imports import check_works
from coen.jobs.lineage import descended, renamed_labels, split_drops, split_queued
from coen.jobs.spec import Edit, JobSpec
from coen.learning.refit import refit
from coen.learning.state import ModelState, StoredState
from coen.progress import OnProgress, Progress
from coen.recipe import FitResult
from coen.review.queue import ReviewQueue
from coen.runtime import Runtime
from coen.store.bundle import read_bundle
from coen.store.examples import dropped_file, fingerprint, read_dropped, read_examples
from coen.store.holdings import versions_holding
from coen.store.owner import read_owner
from coen.store.records import Draft, Files, Lineage, Manifest, Pointer
from coen.store.versions import Versions
from coen.task import TaskLoader
from coen.testset.judge import Judge, Subject
from coen.testset.scoring import live_labels
from coen.testset.store import KeptImages
from coen_schema.report import Report, Transfer

type ReportFields = dict[str, Any]
"""Fields of the report that depend on the kind of job."""
_REFITS = ("correct", "edit")
_FEW_IMAGES = 40
"""Fewer seldom train a prompt."""
_NO_IMAGES = Transfer(passed=None, reason="No image was read.")


@dataclass(frozen=True)
class Candidate:
    """A version that is ready to save."""

    draft: Draft
    files: Files
    base: Pointer | None
    """The pointer to its parent."""
    save_test_answers: Callable[[], None] = lambda: None


class _Edited(NamedTuple):
    before: StoredState
    after: ModelState
    dropped_tests: set[str]
    dropped_from_queue: set[str]


class Job:
    """Carries out a `JobSpec` on the version that is active when the job is created."""

    def __init__(self, versions: Versions, runtime: Runtime, spec: JobSpec) -> None:
        self._versions, self._runtime, self._spec = versions, runtime, spec
        self._base = versions.active() if spec.kind in ("edit", "review") else versions.pointer()
        self._parent = parent = versions.manifest(self._base) if self._base else None
        self._files = versions.files(parent) if parent else None
        self._lineage: Lineage = parent or Lineage()
        self._old_labels = parent.labels if parent else []
        self._recipe_name = spec.recipe or (parent.recipe if parent else DEFAULT_RECIPE)
        self._recipe = runtime.recipe(self._recipe_name)
        self._backbone = runtime.backbone_for(parent)
        self._queue = ReviewQueue(versions, runtime)
        self._check_recipe(self._recipe_name)
        if not self._recipe.keeps_embeddings and (spec.replace or spec.kind in _REFITS):
            raise ConflictError(
                f"The recipe {self._recipe_name!r} keeps no embeddings, which corrections, edits "
                "and `replace` need. "
                f"Roll back, or teach a model with the recipe {DEFAULT_RECIPE!r}."
            )

    def check(self, source: Source | None) -> int:
        """Validates the input without learning, and returns how many files there are to read."""
        if self._spec.kind == "edit":
            self._edited()
        elif self._spec.kind == "review":
            self._queue.check(review := self._spec.review)
            self._check_labels(map(normalised, review.labels.values()), review.new_label)
            return len(review.labels)
        elif source and self._spec.kind == "import":
            self._bundle(source)
        elif source:
            with self._dataset(source) as dataset:
                check_has_an_image(dataset)
                return len(dataset.labelled)
        return 0

    def run(self, source: Source | None, task_id: str, on_progress: OnProgress | None) -> Candidate:
        started, progress = time.monotonic(), Progress(on_progress)
        if self._spec.kind == "review":
            source = self._queue.dataset(self._spec.review.labels)
        if source is None:
            fit, fields = self._edit(progress)
        elif self._spec.kind == "import":
            fit, fields = self._import(source)
        else:
            fit, fields = self._learn(source, task_id, progress)

        assessment, owner = fit.assessment, read_owner(self._versions)
        labels = [item.label for item in assessment.labels]
        if fit.dropped:
            fit.dropped.versions = versions_holding(self._versions, read_dropped(fit.files))
        load = cache(partial(self._runtime.recipe(self._recipe_name).load, fit.files))
        subject = Subject(task_id, assessment, self._lineage, fit.files, load)
        judge, parent = Judge(self._versions, self._runtime, progress), None
        if judge.images and self._base:
            parent = Subject.stored(self._versions, self._runtime, self._base)
        test = judge.score(subject, parent)
        evidence = replace(self._task_evidence(fit, fields), test=test, max_drop=owner.max_drop)
        report = Report(
            **fields,
            kind=self._spec.kind,
            new_labels=sorted(set(labels).difference(self._old_labels)),
            dropped=fit.dropped,
            assessment=assessment,
            test=test,
            acceptance=judge.acceptance(subject, owner.precision),
            held_back=reason_to_hold(evidence)
            or (None if self._spec.activate else "It was asked to wait, and not to go live."),
            seconds=round(time.monotonic() - started, 3),
        )
        draft = Draft(
            task=task_id,
            created=datetime.now(UTC),
            recipe=self._recipe_name,
            backbone=self._backbone.record,
            engine=self._backbone.engine,
            labels=labels,
            pool_size=len(assessment.pool),
            report=report,
            renames=self._lineage.renames,
            dropped_tests=self._lineage.dropped_tests,
        )
        return Candidate(draft, fit.files, self._base, judge.save)

    def _task_evidence(self, fit: FitResult, fields: ReportFields) -> Evidence:
        """Only a task, new or applied, has any. Other jobs say outright what is to change."""
        spec, parent = self._spec, self._parent
        is_applied = spec.kind == "edit" and spec.edit.changes == {"apply_tasks"}
        if not (parent and (spec.kind in ("learn", "review") or (is_applied and not fit.dropped))):
            return Evidence()
        sizes = {x.label: x.images for x in parent.report.assessment.labels}
        for label in fields["labels"] if spec.replace else ():
            sizes.pop(label, None)
        moved: Counter[tuple[str, str]] = Counter()
        if fields["relabelled"]:
            was = {x.sha256: x.label for x in read_examples(self._files or {})}
            now = (x for x in read_examples(fit.files) if was.get(x.sha256, x.label) != x.label)
            moved.update((was[x.sha256], x.label) for x in now)
        alike = {x.label for x in parent.report.assessment.labels if x.alike}
        return Evidence(fit.comparison, sizes, alike, moved)

    @contextmanager
    def _dataset(self, source: Source) -> Iterator[Dataset]:
        spec = self._spec
        if spec.kind == "correct" and not isinstance(source, Dataset):
            source = single_image(file_bytes(source), spec.label or "", spec.name)
        with open_dataset(source, "train", spec.reading, self._old_labels) as dataset:
            labels = (label for _, label in dataset.labelled)
            self._check_labels(labels, may_be_new=spec.kind != "correct" or spec.new_label)
            yield dataset

    def _check_labels(self, labels: Iterable[str], may_be_new: bool) -> None:
        check_labels([*self._old_labels, *(labels := set(labels))])
        for label in () if may_be_new else sorted(labels):
            check_not_misspelt(label, self._old_labels)

    def _learn(
        self, source: Source, task_id: str, progress: Progress
    ) -> tuple[FitResult, ReportFields]:
        held = {example.sha256: example.label for example in read_examples(self._files or {})}
        with self._dataset(source) as dataset:
            replacing = self._spec.replace
            model = f"{self._versions.storage.location}/{self._versions.prefix}"
            task = TaskLoader(task_id, dataset, held, self._backbone, progress, replacing, model)
            # A new prompt costs a pass over the test set.
            tests = len(KeptImages(self._versions).images()) if len(task) > _FEW_IMAGES else 0
            with progress.reserving(tests):
                fit, outcome = self._recipe.learn(self._files, task)
        labels = {example.label for example in task.usable}
        return fit, dict(
            outcome,
            images=len(task.learnt),
            already_held=len(task.already_held),
            relabelled=sum(example.sha256 in held for example in task.learnt),
            replace=replacing,
            labels=sorted(labels),
            reading=task.reading,
            skipped=task.skipped,
        )

    def _edited(self) -> _Edited:
        assert self._files is not None
        if not (edit := self._spec.edit).changes:
            wanted = ", ".join(x for x in Edit.model_fields if x != "new_label")
            raise InvalidInputError(f"The edit is empty. Give one of: {wanted}.")
        before = StoredState.from_files(self._files)
        tests = live_labels(KeptImages(self._versions).images(), self._parent)
        queued = self._queue.items() if edit.drop_images or edit.drop_labels else []
        edit, unqueued = split_queued(edit, queued)
        edit, dropped = split_drops(edit, before.state.bank.examples, tests)
        after = edited(before.state, edit, self._versions, self._lineage)
        if tests:  # A taught image that goes takes its copy in the test set with it.
            gone = {x.sha256 for x in before.state.bank.examples}
            gone -= {x.sha256 for x in after.bank.examples}
            dropped |= {image.id for image in tests if image.sha256 in gone}
        return _Edited(before, after, dropped, unqueued)

    def _edit(self, progress: Progress) -> tuple[FitResult, ReportFields]:
        before, after, dropped, unqueued = self._edited()
        renamed = renamed_labels(self._spec.edit)
        self._lineage = descended(self._lineage, renamed, dropped)
        fit = refit(after, before, progress, renamed, also_dropped=unqueued)
        held = {example.sha256: example.label for example in before.state.bank.examples}
        changed = [x for x in after.bank.examples if held.get(x.sha256) != x.label]
        return fit, {
            "transfer": _NO_IMAGES,
            "dropped_test_images": len(dropped),
            "images": len(changed),
            "relabelled": sum(example.sha256 in held for example in changed),
            "labels": sorted({example.label for example in changed}),
        }

    def _bundle(self, source: Source) -> tuple[Manifest, Files]:
        assert not isinstance(source, Dataset)
        manifest, files = read_bundle(source)
        self._backbone = self._runtime.backbone_for(manifest)
        self._check_recipe(manifest.recipe)
        return manifest, files

    def _check_recipe(self, wanted: str) -> None:
        if self._parent and wanted != self._parent.recipe:
            raise ConflictError(
                f"This model's recipe is {self._parent.recipe!r}. For {wanted!r}, use a new model."
            )

    def _import(self, source: Source) -> tuple[FitResult, ReportFields]:
        manifest, files = self._bundle(source)
        check_works(self._runtime, manifest, files)
        self._recipe_name = manifest.recipe
        if dropped := read_dropped(self._files or {}):  # A later purge must still find them.
            held = set(map(fingerprint, read_examples(files)))
            files = {**files, **dropped_file((dropped | read_dropped(files)) - held)}
        return FitResult(files, without_changes(manifest.report.assessment)), {
            "transfer": _NO_IMAGES
        }

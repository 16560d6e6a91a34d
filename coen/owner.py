"""The part of `Model` that has to do with its test set, its settings and its traffic."""

import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Unpack

from pydantic import ValidationError

from coen.data.dataset import NO_OPTIONS, Source, open_dataset, read_options
from coen.data.in_memory import Pairs, open_pairs
from coen.data.labelled import Dataset
from coen.data.labelling.splits import Split
from coen.data.screening import check_has_an_image, dry_run
from coen.errors import ConflictError, InvalidInputError, NotFoundError
from coen.progress import OnProgress, Progress
from coen.review.queue import ReviewQueue
from coen.runtime import Runtime
from coen.store.owner import read_owner, update_owner
from coen.store.traffic import read_traffic, set_split
from coen.store.versions import Versions
from coen.testset.adding import check_addition, prepare_addition
from coen.testset.judge import Judge, Subject, acceptance_of
from coen.testset.scoring import live_labels
from coen.testset.store import KeptImages
from coen_schema.owner import ModelSettings, SettingsChange, TestSetAddition, TestSetSummary
from coen_schema.reading import DryRun, ReadArguments, ReadOptions, first_problem
from coen_schema.report import TestScore
from coen_schema.traffic import Traffic, TrafficChange

type Labelled = str | PathLike[str] | Pairs | Dataset
"""A folder or archive, or pairs of (image, label)."""


class Owner:
    store: Versions
    runtime: Runtime

    def settings(self) -> ModelSettings:
        self._check_exists()
        owner, pointer = read_owner(self.store), self.store.pointer()
        acceptance = acceptance_of(self.store, self.runtime, pointer, owner) if pointer else None
        return ModelSettings(**dict(owner), acceptance=acceptance)

    def update_settings(self, **changes: float | None) -> ModelSettings:
        """Takes `precision`, `max_drop` and `review_queue`. They apply at once."""
        try:
            checked = SettingsChange.model_validate(changes).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise InvalidInputError(first_problem(error)) from None
        self._check_exists()
        with self.store.lock():
            update_owner(self.store, **checked)
        if "review_queue" in checked:
            ReviewQueue(self.store, self.runtime).tidy()
        return self.settings()

    def traffic(self) -> Traffic:
        return read_traffic(self.store)

    def set_traffic(
        self, version: int, *, share: float | None = None, shadow: bool = False
    ) -> Traffic:
        """Has servers give `version` a share of their requests, or a copy. Counting starts anew."""
        try:
            change = TrafficChange(version=version, share=share, shadow=shadow)
        except ValidationError as error:
            raise InvalidInputError(first_problem(error)) from None
        self.runtime.load(self.store, self.store.tag(version))  # Refuses what could not answer.
        with self.store.lock():
            if self.store.tag(version).version == self.store.active().version:
                raise ConflictError(f"Version {version} is live already. Name another to try.")
            set_split(self.store, change)
        return self.traffic()

    def end_traffic(self) -> Traffic:
        """Returns the last counts of the split that it ends."""
        last = self.traffic()
        with self.store.lock():
            set_split(self.store, None)
        return last

    def add_test_images(
        self,
        source: Labelled,
        *,
        on_progress: OnProgress | None = None,
        **reading: Unpack[ReadArguments],
    ) -> TestSetAddition:
        """Adds labelled images to the test set. The store keeps these images' pixels."""
        options = read_options(reading)
        with self._opened(source, options) as images:
            return self.prepare_test_images(images, options, uuid.uuid4().hex, on_progress)()

    def dry_run(
        self, source: Labelled, *, test_set: bool = False, **reading: Unpack[ReadArguments]
    ) -> DryRun:
        """Says how `learn` would read the images, or else `add_test_images`. Nothing is kept."""
        with self._opened(source, options := read_options(reading)) as images:
            return self.preview(images, "test" if test_set else "train", options)

    def test_set(self) -> TestSetSummary:
        self._check_exists()
        images = KeptImages(self.store).images()
        labels = live_labels(images, self.store.active_manifest()).values()
        return TestSetSummary(
            images=len(labels), labels=Counter(sorted(labels)), dropped=len(images) - len(labels)
        )

    def delete_test_set(self) -> None:
        """Removes the test images for good. Reports keep the scores that they were given."""
        self._check_exists()
        KeptImages(self.store).clear()
        self.store.erase_history()

    def test_score(self, version: int | None = None) -> TestScore:
        """Scores a version on the test set as it is now."""
        tag, parent = self.store.tag(version), None
        if number := self.store.manifest(tag).parent:
            with suppress(NotFoundError):  # It may have been pruned.
                parent = Subject.stored(self.store, self.runtime, self.store.tag(number))
        judge = Judge(self.store, self.runtime, Progress())
        if not (score := judge.score(Subject.stored(self.store, self.runtime, tag), parent)):
            raise NotFoundError("The model has no test set. Add one with `coen test-set add`.")
        judge.save()
        return score

    # In steps, for a server that checks, computes and commits at different times.

    def preview(self, source: Source, split: Split, options: ReadOptions) -> DryRun:
        backbone = self.runtime.backbone_for(active := self.store.active_manifest())
        known = active.labels if active else []
        with open_dataset(source, split, options, known) as dataset:
            return dry_run(dataset, known, backbone.record.preprocessing)

    def check_test_images(self, source: Source, options: ReadOptions) -> int:
        """Validates the input, and returns how many files there are to read."""
        with open_dataset(source, "test", options, self._labels()) as dataset:
            check_has_an_image(dataset)
            check_addition(self.store, self.runtime, dataset)
            return len(dataset.labelled)

    def prepare_test_images(
        self, source: Source, options: ReadOptions, task_id: str, on_progress: OnProgress | None
    ) -> Callable[[], TestSetAddition]:
        with open_dataset(source, "test", options, self._labels()) as dataset:
            progress = Progress(on_progress)
            return prepare_addition(self.store, self.runtime, dataset, task_id, progress)

    def _labels(self) -> list[str]:
        return active.labels if (active := self.store.active_manifest()) else []

    def _opened(self, source: Labelled, options: ReadOptions) -> AbstractContextManager[Source]:
        if isinstance(source, str | PathLike):
            return nullcontext(Path(source))
        if options != NO_OPTIONS:
            raise InvalidInputError("Options such as `level` are for a folder or an archive.")
        if isinstance(source, Dataset):
            return nullcontext(source)
        return open_pairs(source, self.runtime.backbone_for(self.store.active_manifest()).decode)

    def _check_exists(self) -> None:
        """A test set may come before the first task."""
        if not read_owner(self.store).test_index:
            self.store.check_exists()

"""The part of `Model` that has to do with its test set and its settings."""

import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from coen.data.dataset import Dataset, Source, open_dataset
from coen.errors import InvalidInputError, NotFoundError
from coen.progress import OnProgress, Progress
from coen.runtime import Runtime
from coen.store.owner import read_owner, update_owner
from coen.store.versions import Versions
from coen.testset.adding import check_addition, prepare_addition
from coen.testset.judge import Judge, Subject, acceptance_of
from coen.testset.scoring import live_labels
from coen.testset.store import KeptImages
from coen_schema.owner import ModelSettings, SettingsChange, TestSetAddition, TestSetSummary
from coen_schema.report import TestScore


class Owner:
    store: Versions
    runtime: Runtime

    def settings(self) -> ModelSettings:
        self._check_exists()
        owner, pointer = read_owner(self.store), self.store.pointer()
        acceptance = acceptance_of(self.store, self.runtime, pointer, owner) if pointer else None
        return ModelSettings(**dict(owner), acceptance=acceptance)

    def update_settings(self, **changes: float | None) -> ModelSettings:
        """Takes `precision` and `max_drop`. They apply at once, and to every version."""
        try:
            checked = SettingsChange.model_validate(changes).model_dump(exclude_unset=True)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidInputError(f"{problem['loc'][0]}: {problem['msg']}.") from None
        self._check_exists()
        with self.store.lock():
            update_owner(self.store, **checked)
        return self.settings()

    def add_test_images(
        self, source: str | PathLike[str] | Dataset, *, on_progress: OnProgress | None = None
    ) -> TestSetAddition:
        """Adds a folder or archive to the test set. The store keeps these images' pixels."""
        images = source if isinstance(source, Dataset) else Path(source)
        return self.prepare_test_images(images, uuid.uuid4().hex, on_progress)()

    def test_set(self) -> TestSetSummary:
        self._check_exists()
        images = KeptImages(self.store).images()
        active = self.store.manifest(pointer) if (pointer := self.store.pointer()) else None
        labels = live_labels(images, active).values()
        return TestSetSummary(
            images=len(labels), labels=Counter(sorted(labels)), dropped=len(images) - len(labels)
        )

    def delete_test_set(self) -> None:
        """Removes the test images for good. Reports keep the scores that they were given."""
        self._check_exists()
        KeptImages(self.store).clear()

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

    # An addition in steps, for a server that checks, computes and commits at different times.

    def check_test_images(self, source: Source) -> int:
        """Validates the input, and returns how many files there are to read."""
        with open_dataset(source, "test") as dataset:
            dataset.check_has_an_image()
            check_addition(self.store, self.runtime, dataset)
            return len(dataset.labelled)

    def prepare_test_images(
        self, source: Source, task_id: str, on_progress: OnProgress | None
    ) -> Callable[[], TestSetAddition]:
        with open_dataset(source, "test") as dataset:
            progress = Progress(on_progress)
            return prepare_addition(self.store, self.runtime, dataset, task_id, progress)

    def _check_exists(self) -> None:
        """A test set may come before the first task."""
        if not read_owner(self.store).test_index:
            self.store.check_exists()

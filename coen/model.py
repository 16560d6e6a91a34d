"""One named classifier: learning, answering and rolling back, with no server."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO

from coen.answers import Prediction, Question, answer
from coen.backbone import Backbone
from coen.dataset import Dataset, check_labels, open_dataset
from coen.defaults import DEFAULT_MODEL, DEFAULT_RECIPE, DEFAULT_STORE, DEFAULT_TOP_K
from coen.errors import ConflictError, InvalidInputError
from coen.progress import OnProgress, Progress
from coen.recipes.base import Classifier, Files
from coen.report import Report
from coen.runtime import Runtime
from coen.store.records import Draft, Manifest, Pointer
from coen.store.storage import FolderStorage, Storage
from coen.store.versions import Versions
from coen.task import Task

ImageSource = str | PathLike[str] | bytes


@dataclass(frozen=True)
class Candidate:
    """A version that is learnt but not yet saved."""

    draft: Draft
    files: Files
    base: Pointer | None


@dataclass(frozen=True)
class LearnResult:
    version: int
    activated: bool
    """False if a rollback or another task moved the model on while this one was learning."""
    report: Report


class Model:
    """A model in a store. It keeps no state of its own, so any number of processes may open it."""

    def __init__(
        self,
        store: str | PathLike[str] | Storage = DEFAULT_STORE,
        name: str = DEFAULT_MODEL,
        *,
        backbone: str | Backbone | Runtime | None = None,
    ) -> None:
        """With no `backbone`, an existing model loads its own and a new one the default."""
        storage = FolderStorage(Path(store)) if isinstance(store, str | PathLike) else store
        self.store = Versions(storage, name)
        if backbone is None:
            active = self.store.active_manifest()
            backbone = Backbone(active.backbone.name) if active else Backbone()
        if isinstance(backbone, str):
            backbone = Backbone(backbone)
        self.runtime = backbone if isinstance(backbone, Runtime) else Runtime(backbone)

    def learn(
        self,
        source: str | PathLike[str],
        *,
        recipe: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> LearnResult:
        """Learns a folder or archive of `<label>/<image>`, and activates the new version."""
        candidate = self.study(Path(source), uuid.uuid4().hex, recipe, on_progress)
        return self.activate(self.save(candidate))

    def classify(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        top_k: int = DEFAULT_TOP_K,
        version: int | None = None,
    ) -> list[Prediction]:
        """A prediction for each image, given as a path or as a file's bytes."""
        if top_k < 1:
            raise InvalidInputError("top_k must be at least 1.")
        _, classifier = self.load(version)
        backbone = self.runtime.backbone

        def question(number: int, image: ImageSource) -> Question:
            try:
                data = image if isinstance(image, bytes) else Path(image).read_bytes()
                return Question(backbone.decode(data), classifier, top_k)
            except (InvalidInputError, OSError) as error:
                name = f"Image {number}" if isinstance(image, bytes) else image
                raise InvalidInputError(f"{name}: {error}") from None

        pending = enumerate([images] if isinstance(images, str | PathLike | bytes) else images)
        predictions = []
        while batch := [question(*item) for item in islice(pending, backbone.batch_size)]:
            predictions += answer(backbone, batch)
        return predictions

    @property
    def active(self) -> int | None:
        pointer = self.store.pointer()
        return pointer.version if pointer else None

    def versions(self) -> list[Manifest]:
        return self.store.history()

    def rollback(self, version: int | None = None) -> int:
        """Activates any kept version, by default the active one's parent. Deletes nothing."""
        while True:
            pointer = self.store.pointer()
            target = version
            if target is None:
                target = self.store.manifest(self.store.active()).parent
            if target is None:
                raise ConflictError("The active version has no parent. Name a version to go to.")
            manifest = self.store.manifest(self.store.tag(target))
            self.runtime.check_backbone(manifest)
            self.store.verify(manifest)
            if (pointer and pointer.version == target) or self.store.move(pointer, target):
                return target

    def load(self, version: int | None = None) -> tuple[int, Classifier]:
        """A version's number and classifier. The pointer is read afresh, so it is never stale."""
        tag = self.store.active() if version is None else self.store.tag(version)
        return tag.version, self.runtime.load(self.store, tag)

    # `learn` in steps, for a server that checks, learns and commits at different times.

    def check_task(self, dataset: Dataset, recipe: str | None, parent: Manifest | None) -> str:
        """Refuses a task that cannot build on `parent`. Returns the recipe to use."""
        if recipe is not None:
            self.runtime.recipe(recipe)
        if parent is None:
            return recipe or DEFAULT_RECIPE
        self.runtime.check_backbone(parent)
        if recipe not in (None, parent.recipe):
            raise ConflictError(
                f"This model's recipe is {parent.recipe!r}. For {recipe!r}, teach a new model."
            )
        check_labels([*parent.labels, *(label for _, label in dataset.labelled)])
        return parent.recipe

    def study(
        self,
        source: Path | IO[bytes],
        task_id: str,
        recipe: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Candidate:
        """Learns on top of the active version, and writes nothing."""
        started, backbone, progress = time.monotonic(), self.runtime.backbone, Progress(on_progress)
        base = self.store.pointer()
        parent = self.store.manifest(base) if base else None
        with open_dataset(source, "train") as dataset:
            recipe = self.check_task(dataset, recipe, parent)
            method = self.runtime.recipe(recipe)
            files = self.store.files(parent) if parent else None
            held = method.held(files) if files else {}
            task = Task(task_id, dataset, held, progress)
            learnt = method.learn(files, task.batches(backbone), progress)

        labels = {example.label for example in task.learnt}
        report = Report(
            **dict(learnt.outcome),
            images=len(task.learnt),
            already_held=task.already_held,
            relabelled=sum(example.sha256 in held for example in task.learnt),
            labels=sorted(labels),
            new_labels=sorted(labels.difference(parent.labels if parent else ())),
            skipped=task.skipped,
            seconds=round(time.monotonic() - started, 3),
        )
        draft = Draft(
            task=task_id,
            created=datetime.now(UTC),
            recipe=recipe,
            backbone=backbone.record,
            engine=backbone.engine,
            labels=learnt.labels,
            pool_size=learnt.pool_size,
            report=report,
        )
        return Candidate(draft, learnt.files, base)

    def save(self, candidate: Candidate) -> Manifest:
        return self.store.add(candidate.draft, candidate.files, candidate.base)

    def activate(self, manifest: Manifest) -> LearnResult:
        return LearnResult(manifest.version, self.store.activate(manifest), manifest.report)

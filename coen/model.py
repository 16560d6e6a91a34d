"""One named classifier: learning, answering, editing and rolling back, with no server."""

import io
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from coen.backbone import Backbone
from coen.data.dataset import Source, read_options
from coen.data.in_memory import ImageSource, named_contents, reduced_bytes
from coen.data.labels import printable
from coen.defaults import DEFAULT_MODEL, DEFAULT_STORE, DEFAULT_TOP_K
from coen.errors import ConflictError, DamagedStoreError, InvalidInputError
from coen.export import Target, export
from coen.inference import Prediction, Predictor, Request, allowed_labels, answer_all, image_id
from coen.jobs.job import Candidate, Job
from coen.jobs.spec import Edit, JobSpec
from coen.owner import Labelled, Owner
from coen.progress import OnProgress
from coen.review.entries import candidate_of
from coen.review.queue import ReviewQueue
from coen.runtime import Runtime
from coen.store import holdings, open_storage
from coen.store.examples import Example, read_dropped
from coen.store.history import read_history
from coen.store.owner import read_owner
from coen.store.records import Manifest
from coen.store.storage import Storage
from coen.store.traffic import end_if_void
from coen.store.versions import Versions
from coen.testset.judge import acceptance_of
from coen.testset.store import KeptImages
from coen_schema.export import ExportFormat
from coen_schema.history import Diff, Event
from coen_schema.reading import ReadArguments
from coen_schema.report import Report
from coen_schema.review import Review, ReviewItems


@dataclass(frozen=True)
class LearnResult:
    version: int
    activated: bool
    """False if `report.held_back` says why, or if the model moved on while this was learning."""
    report: Report


class Model(Owner):
    """A model in a store. It keeps no state of its own, so any number of processes may open it."""

    def __init__(
        self,
        store: str | PathLike[str] | Storage = DEFAULT_STORE,
        name: str = DEFAULT_MODEL,
        *,
        backbone: str | Backbone | Runtime | None = None,
        actor: str | None = None,
    ) -> None:
        """With no `backbone`, an existing model loads its own and a new one the default.

        `actor` is the name under which the history records changes.
        """
        storage = open_storage(store) if isinstance(store, str | PathLike) else store
        self.store = Versions(storage, name)
        self.actor = actor
        if backbone is None:
            own = kept[-1].backbone if (kept := self.store.manifests()) else None
            backbone = Backbone(own.name, image_size=own.size) if own else Backbone()
        if isinstance(backbone, str):
            backbone = Backbone(backbone)
        self.runtime = backbone if isinstance(backbone, Runtime) else Runtime(backbone)

    def learn(
        self,
        source: Labelled,
        *,
        recipe: str | None = None,
        replace: bool = False,
        activate: bool = True,
        on_progress: OnProgress | None = None,
        **reading: Unpack[ReadArguments],
    ) -> LearnResult:
        """Learns a folder, an archive, or pairs of (image, label) such as a torch Dataset.

        With `replace`, its labels lose their earlier images.
        """
        options = read_options(reading)
        spec = JobSpec(recipe=recipe, replace=replace, activate=activate, reading=options)
        with self._opened(source, options) as images:
            return self._run(spec, images, on_progress)

    def correct(
        self, image: ImageSource, label: str, *, name: str | None = None, new_label: bool = False
    ) -> LearnResult:
        """Teaches one image, which from then on gets `label`.

        A new label that is spelt nearly like an existing one needs `new_label`.
        """
        name = name or (Path(image).name if isinstance(image, str | PathLike) else None)
        spec = JobSpec(
            kind="correct", label=label, name=name and printable(name), new_label=new_label
        )
        decode = self.runtime.backbone_for(self.store.active_manifest()).decode
        return self._run(spec, io.BytesIO(reduced_bytes(image, decode)))

    def edit(
        self, edit: Edit, *, activate: bool = True, on_progress: OnProgress | None = None
    ) -> LearnResult:
        return self._run(JobSpec(kind="edit", edit=edit, activate=activate), None, on_progress)

    def import_version(self, source: str | PathLike[str], *, activate: bool = True) -> LearnResult:
        """Adds an exported version, whole, as this model's next."""
        return self._run(JobSpec(kind="import", activate=activate), Path(source))

    def export_version(
        self, target: Target, version: int | None = None, *, format: ExportFormat | None = None
    ) -> int:
        """Writes a version to one file, by default as ONNX if its name ends in .onnx."""
        manifest = self.store.version(version)
        export(target, format, manifest, self.store.files(manifest), self.runtime)
        return manifest.version

    def classify(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        top_k: int = DEFAULT_TOP_K,
        version: int | None = None,
        labels: Iterable[str] | None = None,
        neighbours: int = 0,
        review: bool = False,
    ) -> list[Prediction]:
        """Returns a prediction for each image, given as a file, a PIL image, an array or a tensor.

        With `labels`, only those can be the answer. With `review`, the review queue may keep some.
        """
        if top_k < 1:
            raise InvalidInputError("top_k must be at least 1.")
        tag, owner = self.store.tag(version), read_owner(self.store)
        predictor, backbone = self.runtime.load_with_backbone(self.store, tag)
        asking = partial(
            Request,
            predictor=predictor,
            top_k=top_k,
            allowed=allowed_labels(predictor, labels),
            acceptance=acceptance_of(self.store, self.runtime, tag, owner),
            needs_query=bool(neighbours),
        )
        explained = self.runtime.with_neighbours(self.store, tag, neighbours)
        files = (((name, image_id(data)), data) for name, data in named_contents(images))

        predictions: list[Prediction] = []
        for batch in backbone.decode_batches(files, bulk=True):
            for (name, _), reason in batch.failures:
                raise InvalidInputError(f"{name}: {reason}")
            requests = [
                asking(x, id=key) for x, (_, key) in zip(batch.pixels, batch.items, strict=True)
            ]
            answers = answer_all(backbone, requests)
            predictions += map(explained, answers)
            if review and owner.review_queue:
                found = map(partial(candidate_of, tag.version), requests, answers, strict=True)
                self._queue.add([candidate for candidate in found if candidate])
        return predictions

    def review_queue(self) -> ReviewItems:
        self.store.check_exists()
        return ReviewItems(size=read_owner(self.store).review_queue, items=self._queue.items())

    def review_image(self, image_id: str) -> bytes:
        """Returns a queued image as PNG. For half an hour it then gives way to no other."""
        return self._queue.look_at(image_id)

    def review(
        self,
        labels: Mapping[str, str] | None = None,
        *,
        dismiss: Iterable[str] = (),
        new_label: bool = False,
        activate: bool = True,
    ) -> LearnResult | None:
        """Teaches queued images, by id, as one version. With only `dismiss` there is none."""
        review = Review(labels=dict(labels or {}), dismiss=list(dismiss), new_label=new_label)
        self.job(spec := JobSpec(kind="review", review=review, activate=activate)).check(None)
        self._queue.record(review, self.actor)
        return self._run(spec, None) if review.labels else None

    @property
    def active(self) -> int | None:
        pointer = self.store.pointer()
        return pointer.version if pointer else None

    def versions(self) -> list[Manifest]:
        return self.store.manifests()

    def report(self, version: int | None = None) -> Report:
        return self.store.version(version).report

    def diff(self, a: int, b: int) -> Diff:
        return holdings.compare(self.store, a, b)

    def images(
        self,
        *,
        label: str | None = None,
        task: str | int | None = None,
        name: str | None = None,
        version: int | None = None,
    ) -> list[Example]:
        """Lists the images that a version holds embeddings of. `name` can be a pattern."""
        return holdings.list_images(self.store, version, label, task, name)

    def history(self) -> list[Event]:
        return read_history(self.store)

    def rollback(self, version: int | None = None) -> int:
        """Activates any kept version, by default the active one's parent. Deletes nothing."""
        active = self.store.roll_back(version, self.actor, self.runtime.backbone_for)
        end_if_void(self.store)
        if self.store.find_task(active).kind == "review":  # A held one, whose images were waiting.
            self._tidy_queue()
        return active

    def purge(self, *, dry_run: bool = False) -> list[int]:
        """Removes for good what the active version has dropped, and returns the versions that go.

        Those are the versions that hold a dropped image. Dropped test and queued images go too.
        """

        def holders() -> list[int]:
            dropped = read_dropped(self.store.files(self.store.version(None)))
            return holdings.versions_holding(self.store, dropped)

        self.store.active()
        if dry_run:
            return holders()
        removed = self.store.remove(holders, self.actor)
        end_if_void(self.store)
        self._queue.tidy()
        KeptImages(self.store).remove(set(self.store.version(None).dropped_tests))
        self.store.erase_history()
        return removed

    def prune(
        self, versions: Iterable[int] = (), *, keep: int | None = None, dry_run: bool = False
    ) -> list[int]:
        """Removes for good the given versions, or all but those in use and the `keep` newest."""
        named = sorted({self.store.tag(version).version for version in versions})
        if bool(named) == (keep is not None) or (keep or 0) < 0:
            raise InvalidInputError("Give either the versions to prune, or how many to keep.")

        def chosen() -> list[int]:
            newest_first = [r.version for r in self.store.registrations() if not r.removed][::-1]
            tried = split.version if (split := read_owner(self.store).traffic) else None
            if tried in named:
                raise ConflictError(f"Version {tried} gets traffic. End that first.")
            return named or [x for x in newest_first[keep:][::-1] if x not in (self.active, tried)]

        self.store.check_exists()
        if dry_run:
            return chosen()
        removed = self.store.remove(chosen, self.actor)
        KeptImages(self.store).remove()
        self.store.erase_history()
        return removed

    def delete(self) -> None:
        """Removes the model for good, with its versions, test set, review queue and history."""
        with self._queue.lock(), self.store.lock():
            self.store.delete()

    def load(self, version: int | None = None) -> tuple[int, Predictor]:
        """Returns a version's number and predictor. It reads the pointer, so it is never stale."""
        tag = self.store.tag(version)
        return tag.version, self.runtime.load(self.store, tag)

    # A job in steps, for a server that checks, learns and commits at different times.

    def job(self, spec: JobSpec) -> Job:
        return Job(self.store, self.runtime, spec)

    def save(self, candidate: Candidate) -> Manifest:
        manifest = self.store.add(candidate.draft, candidate.files, candidate.base, self.actor)
        candidate.save_test_answers()
        return manifest

    def activate(self, manifest: Manifest) -> LearnResult:
        activated = not manifest.report.held_back and self.store.activate(manifest, self.actor)
        if activated:
            self._tidy_queue()
        return LearnResult(manifest.version, activated, manifest.report)

    def _tidy_queue(self) -> None:
        """Deletes the pixels of what the live version has been taught, or has dropped."""
        with suppress(DamagedStoreError):  # A damaged queue must not hold up a swap.
            self._queue.tidy()

    @property
    def _queue(self) -> ReviewQueue:
        return ReviewQueue(self.store, self.runtime)

    def _run(
        self, spec: JobSpec, source: Source | None, on_progress: OnProgress | None = None
    ) -> LearnResult:
        candidate = self.job(spec).run(source, uuid.uuid4().hex, on_progress)
        return self.activate(self.save(candidate))

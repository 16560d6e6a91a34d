"""The queue in the store. Reading takes no lock, and every change takes the queue's own."""

import io
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError

from coen.data.files import File
from coen.data.images import as_png
from coen.data.labelled import Dataset
from coen.data.labels import normalised
from coen.errors import DamagedStoreError, InvalidInputError, NotFoundError
from coen.heads.predictor import PoolPredictor
from coen.review.entries import Candidate, Entry, Index, estimated
from coen.review.ranking import doubt, usefulness
from coen.runtime import Runtime
from coen.store.examples import fingerprint_of, read_dropped, shard_fingerprints, shard_names
from coen.store.owner import read_owner
from coen.store.versions import Versions
from coen.testset.store import KeptImages
from coen.wording import count, some
from coen_schema.reading import Skipped
from coen_schema.review import Review, ReviewItem

LOOKED_AT_SECONDS = 1800
"""For this long after a person has seen it, an image does not give way to a more useful one."""
MAX_DISMISSED = 10_000
_INDEX = "index"


class ReviewQueue:
    def __init__(self, versions: Versions, runtime: Runtime) -> None:
        self._versions, self._runtime, self._storage = versions, runtime, versions.storage
        self._folder = f"{versions.prefix}/review"

    def lock(self) -> AbstractContextManager[object]:
        """Not the model's, so that a rollback never waits for images to be written."""
        return self._storage.exclusive(f"review-{self._versions.model}")

    def items(self) -> list[ReviewItem]:
        """The most useful first, and then those with a proposed label."""
        ranked = self._ranked(self._index())
        return sorted((entry.item for entry in ranked), key=lambda x: x.proposed is not None)

    def look_at(self, image_id: str) -> bytes:
        """Returns the image as PNG, and keeps it in the queue for a while."""
        data = None
        if self._is_kept(image_id):
            with self.lock():
                if data := self._png(image_id):
                    self._storage.write(f"{self._folder}/{image_id}.seen", b"")
        if not data:
            raise _gone([image_id])
        return data

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Keeps the most useful, and deletes whatever the queue no longer holds."""
        if not (candidates or self._storage.files(self._folder)):
            return
        with self.lock():
            # The size is read under the lock, so that nothing outlasts its model or a size of 0.
            size = read_owner(self._versions).review_queue
            index = self._index() if size else Index([], [])
            held = {entry.item.id: entry for entry in index.entries}
            new = {x.entry.item.id: x for x in candidates if x.entry.item.id not in held}
            entries = held | {key: candidate.entry for key, candidate in new.items()}
            files = self._storage.files(self._folder)

            def priority(item: ReviewItem) -> tuple[bool, bool]:
                seen = files.get(f"{item.id}.seen")
                is_seen = seen is not None and time.time() - seen.modified < LOOKED_AT_SECONDS
                return item.proposed is None, not is_seen

            ranked = self._ranked(Index([*entries.values()], index.dismissed)) if size else []
            kept = [item.id for item in sorted((x.item for x in ranked), key=priority)[:size]]
            for key in (key for key in kept if key in new):
                # Raw, since most are never looked at, and a PNG costs 2% of a ViT-B's pass.
                raw = safetensors.numpy.save({"pixels": np.ascontiguousarray(new[key].pixels)})
                self._storage.write(f"{self._folder}/{key}.pixels", raw)
            if size and held.keys() != set(kept):
                self._write(Index([entries[key] for key in kept], index.dismissed))
            self._delete_all_but({*kept, _INDEX} if size else set(), files)

    def tidy(self) -> None:
        self.add([])

    def check(self, review: Review) -> None:
        if not (review.labels or review.dismiss):
            raise InvalidInputError("The review is empty. Give `labels`, `dismiss` or both.")
        if both := sorted(review.labels.keys() & set(review.dismiss)):
            raise InvalidInputError(f"{both[0]} is both labelled and dismissed. Choose one.")
        if gone := {*review.labels, *review.dismiss} - {item.id for item in self.items()}:
            raise _gone(gone)

    def record(self, review: Review, actor: str | None) -> None:
        """Deletes the dismissed images. Labelled ones stay, as proposed, until they are live."""
        with self.lock():
            self.check(review)
            index, labels, unwanted = self._index(), review.labels, set(review.dismiss)
            entries = [
                x.changed(proposed=normalised(labels[x.item.id]), proposed_by=actor)
                if x.item.id in labels
                else x
                for x in index.entries
                if x.item.id not in unwanted
            ]
            dismissed = [*index.dismissed, *map(fingerprint_of, review.dismiss)]
            self._write(Index(entries, dismissed[-MAX_DISMISSED:]))
        self.tidy()

    def dataset(self, labels: Mapping[str, str]) -> Dataset:
        """Returns those images to learn, each still known by the hash of its original file."""
        labelled, skipped = [], []
        kept = {entry.item.id for entry in self._allowed(self._index())}
        for key, label in labels.items():
            name = f"review/{key[:16]}"
            if key in kept:
                labelled.append((File((name,), partial(self._open, key), key), normalised(label)))
            else:
                skipped.append(Skipped(name=name, reason="It has left the review queue."))
        if not labelled:
            raise _gone(labels)
        return Dataset(labelled, skipped, ["The labels are those of a review."])

    def _ranked(self, index: Index) -> list[Entry]:
        """Returns what may stay, as the live version sees it, the most useful first."""
        if not ((entries := self._allowed(index)) and (live := self._versions.pointer())):
            return []
        earlier = [entry for entry in entries if entry.item.version != live.version]
        if earlier and isinstance(x := self._runtime.load(self._versions, live), PoolPredictor):
            current = [entry for entry in entries if entry.item.version == live.version]
            entries = current + estimated(earlier, x)
        doubts = torch.tensor([doubt(entry.item) for entry in entries])
        worth = usefulness(doubts, torch.stack([entry.query for entry in entries]))
        return [entries[row] for row in worth.argsort(descending=True, stable=True).tolist()]

    def _allowed(self, index: Index) -> list[Entry]:
        """Leaves out what is taught, dropped or dismissed, and test images, never to be taught."""
        if not (index.entries and (live := self._versions.active_manifest())):
            return []
        files = self._versions.files(live)
        wanted = {fingerprint_of(entry.item.id): entry for entry in index.entries}
        barred = {*index.dismissed, *read_dropped(files)}
        barred.update(fingerprint_of(x.sha256) for x in KeptImages(self._versions).images())
        for name in shard_names(files):
            barred |= shard_fingerprints(files, name) & wanted.keys()
        return [entry for key, entry in wanted.items() if key not in barred]

    def _is_kept(self, image_id: str) -> bool:
        return any(entry.item.id == image_id for entry in self._allowed(self._index()))

    def _delete_all_but(self, stems: Collection[str], names: Collection[str]) -> None:
        if unwanted := [name for name in names if name.partition(".")[0] not in stems]:
            for name in sorted(unwanted, key=lambda name: name != _INDEX):
                self._storage.delete(f"{self._folder}/{name}")
            self._storage.erase_history(self._folder)

    def _open(self, image_id: str) -> io.BytesIO:
        return io.BytesIO(self._png(image_id) or b"")

    def _png(self, image_id: str) -> bytes | None:
        try:
            raw = self._read(f"{image_id}.pixels")
            return as_png(safetensors.numpy.load(raw)["pixels"]) if raw else None
        except SafetensorError as error:
            raise DamagedStoreError(f"The picture {image_id} is damaged. Dismiss it.") from error

    def _index(self) -> Index:
        return Index.from_bytes(data) if (data := self._read(_INDEX)) else Index([], [])

    def _write(self, index: Index) -> None:
        self._storage.write(f"{self._folder}/{_INDEX}", index.to_bytes())

    def _read(self, name: str) -> bytes | None:
        return self._storage.read(f"{self._folder}/{name}")


def _gone(ids: Collection[str]) -> NotFoundError:
    return NotFoundError(
        f"The review queue does not hold {count(len(ids), 'image')} that you name: "
        f"{some(sorted(map(ascii, ids)))}. List the queue again."
    )

"""The test set in the store: its pixels, and the features and answers computed of them."""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from coen.errors import DamagedStoreError
from coen.store.owner import read_owner, update_owner
from coen.store.records import Record
from coen.store.versions import Versions

type Features = dict[str, Tensor]
"""Under one prompt, by image id."""


class KeptImage(NamedTuple):
    id: str
    """Differs each time that a file is added, so that a dropped image can be added again."""
    name: str
    sha256: str
    label: str
    task: str
    added: datetime


class _Index(Record):
    images: list[KeptImage]


class Answers(Record):
    """One version's."""

    by_image: dict[str, tuple[str, float]] = {}  # noqa: RUF012
    """The label and its confidence."""
    prompts: list[str] = []  # noqa: RUF012
    """The keys of the features that the version needs."""


@dataclass
class Computed:
    """What is yet to be saved."""

    features: dict[str, Features] = field(default_factory=dict)
    """By the prompt's key."""
    answers: dict[str, Answers] = field(default_factory=dict)
    """By the task that made the version."""


class KeptImages:
    """Reading takes no lock, and every change takes the model's."""

    def __init__(self, versions: Versions) -> None:
        self._versions, self._storage = versions, versions.storage
        self._folder = f"{versions.prefix}/test-set"

    def images(self) -> list[KeptImage]:
        index = read_owner(self._versions).test_index
        while index and (data := self._read(index)) is None:
            if index == (index := read_owner(self._versions).test_index):
                raise _damaged("list of images")
        return _Index.from_bytes(data).images if index and data else []

    def png(self, image: KeptImage) -> bytes:
        if (data := self._read(f"{image.id}.png")) is None:
            raise _damaged(f"image {image.name}")
        return data

    def features(self, key: str) -> Features:
        tensors = safetensors.torch.load(data) if (data := self._read(f"features-{key}")) else None
        ids = json.loads(tensors["ids"].numpy().tobytes()) if tensors else []
        return dict(zip(ids, tensors["features"], strict=True)) if tensors else {}

    def answers(self, task: str) -> Answers:
        return Answers.from_bytes(data) if (data := self._read(f"answers-{task}")) else Answers()

    def save(self, computed: Computed) -> None:
        if computed.features or computed.answers:
            with self._versions.lock():
                self._write(computed, self.images())

    def add(self, pngs: Mapping[KeptImage, bytes], computed: Computed) -> None:
        """An image that the set already has under another label is replaced."""
        # Most of the writing happens before the lock, so that a rollback need not wait for it.
        for image, png in pngs.items():
            self._storage.write(f"{self._folder}/{image.id}.png", png)
        with self._versions.lock():
            present = self._storage.files(self._folder)  # A purge may have swept some away.
            for image in (image for image in pngs if f"{image.id}.png" not in present):
                self._storage.write(f"{self._folder}/{image.id}.png", pngs[image])
            again = {image.sha256 for image in pngs}
            images = [image for image in self.images() if image.sha256 not in again] + list(pngs)
            self._write(computed, images)
            self._publish(images)

    def remove(self, ids: Collection[str] = ()) -> None:
        """Deletes those images with all that came of them, and what removed versions have left."""
        with self._versions.lock():
            if names := self._storage.files(self._folder):
                images, computed = [x for x in self.images() if x.id not in ids], Computed()
                for kind, _, key in (name.partition("-") for name in names if ids):
                    if kind == "features":
                        computed.features[key] = {}
                    elif kind == "answers":
                        computed.answers[key] = self.answers(key)
                self._write(computed, images)
                self._publish(images)

    def clear(self) -> None:
        with self._versions.lock():
            self._publish([])

    def _write(self, computed: Computed, images: Sequence[KeptImage]) -> None:
        """Adds to what is stored, and keeps only the rows of `images`."""
        ids = {image.id for image in images}
        for key, features in computed.features.items():
            if rows := {x: row for x, row in (self.features(key) | features).items() if x in ids}:
                listed = torch.frombuffer(
                    bytearray(json.dumps([*rows]).encode()), dtype=torch.uint8
                )
                tensors = {"ids": listed, "features": torch.stack([*rows.values()])}
                data = safetensors.torch.save(tensors)
                self._storage.write(f"{self._folder}/features-{key}", data)
            else:
                self._storage.delete(f"{self._folder}/features-{key}")
        for task, answers in computed.answers.items() if ids else ():
            merged = self.answers(task).by_image | answers.by_image
            kept = Answers(
                by_image={x: merged[x] for x in ids & {*merged}}, prompts=answers.prompts
            )
            self._storage.write(f"{self._folder}/answers-{task}", kept.to_bytes())

    def _publish(self, images: list[KeptImage]) -> None:
        """Makes `images` the test set, and deletes every file that it does not need."""
        index, needed = None, set()
        if images:
            index = f"index-{uuid.uuid4().hex}"
            self._storage.write(f"{self._folder}/{index}", _Index(images=images).to_bytes())
            needed = {index, *(f"{image.id}.png" for image in images)}
            for task in (x.task for x in self._versions.registrations() if not x.removed):
                needed |= {
                    f"answers-{task}",
                    *(f"features-{x}" for x in self.answers(task).prompts),
                }
        update_owner(self._versions, test_index=index)
        for name in self._storage.files(self._folder).keys() - needed:
            self._storage.delete(f"{self._folder}/{name}")

    def _read(self, name: str) -> bytes | None:
        return self._storage.read(f"{self._folder}/{name}")


def _damaged(what: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"The test set's {what} is missing. Restore it from a backup, or remove the test set."
    )

"""What a soak's users do. They note what they were told, and judge nothing."""

import hashlib
import io
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from benchmarks.harness import Labelled, as_tar
from coen import Backbone, Model
from coen.errors import NotFoundError
from coen.inference import Prediction, Request, predict
from coen.store.storage import Storage
from coen_client import Client, ClientError, wire
from coen_serving.http.keys import add_key, remove_key

MODELS = ("a", "b")
KEPT_VERSIONS = 6
MAX_WAITING_TASKS = 2


class Answer(NamedTuple):
    model: str
    probe: int
    generation: int
    """The pointer's, as the store had it before the request was sent."""
    received: float
    reply: wire.Classification


class KeyUse(NamedTuple):
    """A revoked key that was let in."""

    seconds_revoked: float
    was_stale_answer: bool


def digits(start: int, count: int) -> list[Labelled]:
    data, found = load_digits(), []
    for pixels, label in zip(data.images[start:][:count], data.target[start:], strict=False):
        Image.fromarray((255 - pixels * 15).astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
        found.append(Labelled(f"digit {label}", buffer.getvalue()))
    return found


@dataclass
class Users:
    url: str
    key: str
    storage: Storage
    """The store without the faults."""
    backbone: Backbone
    images: list[Labelled] = field(default_factory=lambda: digits(0, 60))
    probes: list[bytes] = field(default_factory=lambda: [x.data for x in digits(1000, 4)])

    answers: list[Answer] = field(default_factory=list)
    accepted: dict[str, set[str]] = field(default_factory=dict)
    """The hashes of each accepted task's images."""
    expected: dict[tuple[str, int], list[Prediction]] = field(default_factory=dict)
    held: dict[tuple[str, int], set[str]] = field(default_factory=dict)
    revoked: dict[str, float] = field(default_factory=dict)
    key_uses: list[KeyUse] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    @cached_property
    def models(self) -> dict[str, Model]:
        return {name: Model(self.storage, name, backbone=self.backbone) for name in MODELS}

    def client(self, model: str, key: str | None = None) -> Client:
        return Client(self.url, model, key=key or self.key, retries=0, timeout=60)

    def classify(self, chance: random.Random) -> None:
        model, probe = chance.choice(MODELS), chance.randrange(len(self.probes))
        generation = self.models[model].store.active().generation
        try:
            with self.client(model) as client:
                reply = client.classify(self.probes[probe], top_k=100)
            self.answers.append(Answer(model, probe, generation, time.time(), reply))
        except ClientError as error:
            self.counts[f"classifications that failed with {error.status or 'no answer'}"] += 1

    def change(self, chance: random.Random) -> None:
        name = chance.choice(MODELS)
        kept = self.study(name)
        with suppress(ClientError), self.client(name) as client:
            kind = chance.choice(["task", "task", "correction", "edit", "rollback", "prune"])
            if kind == "rollback":
                client.rollback(chance.choice(kept))
            elif kind == "prune":
                client.prune(set(kept[:-KEPT_VERSIONS]) - {self.models[name].active or 0})
            elif len(self.storage.files("queue")) >= MAX_WAITING_TASKS:
                return
            elif kind == "edit":
                image = chance.choice(self.models[name].images())
                label = f"name {chance.randrange(10**6)}"
                changes = chance.choice(
                    [{"drop_images": [image.sha256]}, {"rename": {image.label: label}}]
                )
                with suppress(_AcceptedError):
                    client.edit(**changes, on_progress=self._note_edit)  # type: ignore[arg-type]
            else:
                self.submit(client, chance.sample(self.images, 1 if kind == "correction" else 20))
            self.counts[f"{kind}s"] += 1

    def submit(self, client: Client, images: list[Labelled]) -> wire.Task:
        task = client.submit(as_tar(images))
        self.accepted[task.id] = {hashlib.sha256(image.data).hexdigest() for image in images}
        return task

    def rotate_key(self, chance: random.Random) -> None:
        secret = add_key(self.storage, name := f"key {chance.random()}", "change")
        time.sleep(3)
        remove_key(self.storage, name)
        self.revoked[secret] = time.monotonic()

    def try_revoked_key(self, chance: random.Random) -> None:
        if not (latest := list(self.revoked.items())[-6:]):
            return
        secret, since = chance.choice(latest)
        self.counts["tries of a revoked key"] += 1
        with suppress(ClientError), self.client(MODELS[0], secret) as client:
            seconds, is_stale = time.monotonic() - since, False
            if chance.random() < 0.5:
                is_stale = client.classify(self.probes[0]).stale
            else:
                client.settings()
            self.key_uses.append(KeyUse(seconds, is_stale))

    def study(self, name: str) -> list[int]:
        """Returns the kept versions, having noted what each holds and answers, before any prune."""
        model = self.models[name]
        kept = [x.version for x in model.store.registrations() if not x.removed]
        for version in (version for version in kept if (name, version) not in self.expected):
            with suppress(NotFoundError):
                requests = [
                    Request(self.backbone.decode(x), model.load(version)[1], 100)
                    for x in self.probes
                ]
                self.held[name, version] = {x.sha256 for x in model.images(version=version)}
                self.expected[name, version] = predict(self.backbone, requests)
        return kept

    def _note_edit(self, task: wire.Task) -> None:
        self.accepted[task.id] = set()
        raise _AcceptedError


class _AcceptedError(Exception):
    """Ends the wait for an edit, which goes on by itself."""

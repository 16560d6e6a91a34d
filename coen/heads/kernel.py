"""The kernel head, which refines a large entry's linear head among labels of many images."""

import hashlib
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import VALIDATION_FOLD
from coen.heads.ridge import KernelRidge, fit_kernel_ridge
from coen.store.records import Files, Record

MIN_IMAGES = 2000
"""With fewer in all, the linear head is as good."""
MIN_LABEL_IMAGES = 20
"""To a smaller label, the linear head is fairer."""
IMAGES_PER_DEFERRED_CORRECTION = 200
"""Corrections cause a refit once there is one for this many images."""


class KernelHeadRecord(Record):
    labels: list[str]
    """In the order of the head's classes."""
    fitted_to: str
    """A hash of all that the head depends on."""


@dataclass(frozen=True)
class KernelHead:
    record: KernelHeadRecord
    ridge: KernelRidge

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        """Redistributes the probability that this head's labels have. `labels` name the columns."""
        columns = torch.tensor([bisect_left(labels, label) for label in self.record.labels])
        mass = probabilities[:, columns].sum(1, keepdim=True)
        return probabilities.index_copy(1, columns, mass * self.ridge.probabilities(features))

    def to_files(self, entry_id: int) -> dict[str, bytes]:
        return {
            f"experts/{entry_id}.json": self.record.to_bytes(),
            f"experts/{entry_id}.safetensors": self.ridge.to_bytes(),
        }

    @staticmethod
    def from_files(files: Files, entry_id: int) -> KernelHead | None:
        if f"experts/{entry_id}.json" not in files:
            return None
        ridge = KernelRidge.from_bytes(files[f"experts/{entry_id}.safetensors"])
        return KernelHead(KernelHeadRecord.from_bytes(files[f"experts/{entry_id}.json"]), ridge)


def fit_kernel_head(bank: EmbeddingBank, earlier: KernelHead | None) -> KernelHead | None:
    """Fits the head of one entry's images, or returns None if they are too few.

    It reuses `earlier` if the inputs are the same, as after a rename or a few corrections.
    """
    examples, overrides = bank.examples, int(bank.overridden.sum())
    group = max(1, (len(bank) - overrides) // IMAGES_PER_DEFERRED_CORRECTION)
    is_deferred = bank.overridden & (bank.overridden.cumsum(0) > overrides - overrides % group)
    counted = (~is_deferred).nonzero()[:, 0].tolist()
    counts = Counter(examples[row].label for row in counted)
    rows = [row for row in counted if counts[examples[row].label] >= MIN_LABEL_IMAGES]
    if len(rows) < MIN_IMAGES or len({examples[row].label for row in rows}) < 2:
        return None
    # By hash, so that the order in which images came plays no part either.
    own = bank[torch.tensor(sorted(rows, key=lambda row: examples[row].sha256))]
    place = {x: n for n, x in enumerate(dict.fromkeys(x.label for x in own.examples))}
    targets = torch.tensor([place[example.label] for example in own.examples])
    held = (own.folds == VALIDATION_FOLD) & ~own.trained_on

    digest = hashlib.sha256()
    for column in (own.features, targets, held):
        digest.update(column.contiguous().numpy().data)
    record = KernelHeadRecord(labels=list(place), fitted_to=digest.hexdigest())
    if earlier and earlier.record.fitted_to == record.fitted_to:
        return KernelHead(record, earlier.ridge)
    return KernelHead(record, fit_kernel_ridge(own.features, targets, held))

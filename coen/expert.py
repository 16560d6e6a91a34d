"""An entry's second opinion, among those of its labels that have many images."""

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from coen.holdout import VALIDATION_FOLD
from coen.kernel import KernelHead, fit_kernel_head
from coen.memory import Memory
from coen.store.records import Record

MIN_IMAGES = 2000
"""With fewer in all, the linear head is as good."""
MIN_LABEL_IMAGES = 20
"""To a smaller label, the linear head is fairer."""
IMAGES_A_WAITING_CORRECTION = 200


class ExpertRecord(Record):
    labels: list[str]
    """In the order of the head's classes."""
    fitted_to: str
    """A hash of all that the head depends on."""


@dataclass(frozen=True)
class Expert:
    record: ExpertRecord
    head: KernelHead

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        """Shares out anew what `probabilities` give to the expert's labels among `labels`."""
        columns = torch.tensor([bisect_left(labels, label) for label in self.record.labels])
        mass = probabilities[:, columns].sum(1, keepdim=True)
        return probabilities.index_copy(1, columns, mass * self.head.probabilities(features))

    def to_files(self, entry_id: int) -> dict[str, bytes]:
        return {
            f"experts/{entry_id}.json": self.record.to_bytes(),
            f"experts/{entry_id}.safetensors": self.head.to_bytes(),
        }

    @staticmethod
    def from_files(files: Mapping[str, bytes], entry_id: int) -> "Expert | None":
        if f"experts/{entry_id}.json" not in files:
            return None
        head = KernelHead.from_bytes(files[f"experts/{entry_id}.safetensors"])
        return Expert(ExpertRecord.from_bytes(files[f"experts/{entry_id}.json"]), head)


def fit_expert(memory: Memory, earlier: Expert | None) -> Expert | None:
    """From one entry's images. It is `earlier`'s head if that would come out the same.

    Labels' names play no part, and corrections count in groups, so neither need cost a refit.
    """
    examples, pins = memory.examples, int(memory.pinned.sum())
    group = max(1, (len(memory) - pins) // IMAGES_A_WAITING_CORRECTION)
    is_waiting = memory.pinned & (memory.pinned.cumsum(0) > pins - pins % group)
    counted = (~is_waiting).nonzero()[:, 0].tolist()
    counts = Counter(examples[row].label for row in counted)
    rows = [row for row in counted if counts[examples[row].label] >= MIN_LABEL_IMAGES]
    if len(rows) < MIN_IMAGES or len({examples[row].label for row in rows}) < 2:
        return None
    # By hash, so that the order in which images came plays no part either.
    own = memory[torch.tensor(sorted(rows, key=lambda row: examples[row].sha256))]
    place = {x: n for n, x in enumerate(dict.fromkeys(x.label for x in own.examples))}
    targets = torch.tensor([place[example.label] for example in own.examples])
    held = (own.folds == VALIDATION_FOLD) & ~own.trained_on

    digest = hashlib.sha256()
    for column in (own.features, targets, held):
        digest.update(column.contiguous().numpy().data)
    record = ExpertRecord(labels=list(place), fitted_to=digest.hexdigest())
    if earlier and earlier.record.fitted_to == record.fitted_to:
        return Expert(record, earlier.head)
    return Expert(record, fit_kernel_head(own.features, targets, held))

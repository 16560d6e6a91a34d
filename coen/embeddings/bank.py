"""What a model keeps of each image in place of the image: a few embeddings, a name and a hash."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from coen.embeddings.table import EmbeddingTable, summary_column
from coen.store.examples import Example

FOLDS = 5
COLUMNS = ("entries", "groups", "trained_on", "overridden")


@dataclass(frozen=True)
class EmbeddingBank:
    """One row for each image. Only `queries` and `features` touch the vectors."""

    examples: list[Example]
    embeddings: EmbeddingTable
    entries: Tensor
    """The id of the pool entry that holds each image: `[images]`."""
    groups: Tensor
    """Numbers the images of each label. Near-duplicates share a number."""
    trained_on: Tensor
    """Whether the entry's prompt was trained on the image."""
    overridden: Tensor
    """Whether the image was a correction, whose label holds whatever the heads say."""

    @staticmethod
    def of(
        examples: list[Example],
        entries: Tensor,
        queries: Tensor,
        features: Tensor,
        summaries: Tensor | None = None,
    ) -> EmbeddingBank:
        """Builds a bank of new images, each in a group of its own."""
        groups, no = torch.arange(len(examples)), torch.zeros(len(examples), dtype=torch.bool)
        by_exit = () if summaries is None else summaries.cpu().unbind(1)
        columns = {summary_column(number): x for number, x in enumerate(by_exit)}
        embeddings = EmbeddingTable.of({"queries": queries, "features": features, **columns})
        return EmbeddingBank(examples, embeddings, entries, groups, no, no.clone())

    @staticmethod
    def empty(width: int) -> EmbeddingBank:
        nothing = torch.empty(0, width)
        return EmbeddingBank.of([], torch.empty(0, dtype=torch.long), nothing, nothing)

    @staticmethod
    def join(parts: Sequence[EmbeddingBank]) -> EmbeddingBank:
        return EmbeddingBank(
            [example for part in parts for example in part.examples],
            EmbeddingTable.join([part.embeddings for part in parts]),
            *(torch.cat([getattr(part, name) for part in parts]) for name in COLUMNS),
        )

    @property
    def queries(self) -> Tensor:
        """`[images, width]`, fp16."""
        return self.embeddings.gather("queries")

    @property
    def features(self) -> Tensor:
        """Under the prompt of the image's entry: `[images, width]`, fp16."""
        return self.embeddings.gather("features")

    @property
    def folds(self) -> Tensor:
        return self.groups % FOLDS

    @cached_property
    def numbered_labels(self) -> tuple[list[str], Tensor]:
        return number_labels(self.examples)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor) -> EmbeddingBank:
        """The images that a mask or a list of row numbers picks."""
        rows = (every := torch.arange(len(self)))[rows]
        if torch.equal(rows, every):
            return self
        examples = [self.examples[row] for row in rows.tolist()]
        columns = (getattr(self, name)[rows] for name in COLUMNS)
        return EmbeddingBank(examples, self.embeddings[rows], *columns)

    def of_entry(self, entry_id: int) -> EmbeddingBank:
        return self[self.entries == entry_id]

    def among(self, examples: Sequence[Example]) -> Tensor:
        """A mask of the held images that are the same file as one of `examples`."""
        hashes = {example.sha256 for example in examples}
        return _mask([held.sha256 in hashes for held in self.examples])

    def mask(self, condition: Callable[[Example], bool]) -> Tensor:
        return _mask(list(map(condition, self.examples)))

    def first_by_hash(self, rows: Tensor, count: int) -> Tensor:
        """Returns at most `count` of `rows`, chosen and ordered whatever the order of tasks was."""
        return torch.tensor(sorted(rows.tolist(), key=lambda n: self.examples[n].sha256)[:count])

    def rows_in(self, other: EmbeddingBank) -> Tensor:
        """Returns where `other` has each row, with the same tensors, or -1. Labels may differ."""
        if not len(other):
            return torch.full((len(self),), -1)
        ids, order = other.embeddings.ids.sort()
        rows = order[torch.searchsorted(ids, self.embeddings.ids).clamp(max=len(other) - 1)]
        same = other.embeddings.ids[rows] == self.embeddings.ids
        for name in COLUMNS:
            same &= getattr(other, name)[rows] == getattr(self, name)
        return rows.where(same, -1)

    def differs_from(self, other: EmbeddingBank) -> Tensor:
        """A mask of the rows that `other` lacks, or has otherwise."""
        pairs = zip(self.examples, self.rows_in(other).tolist(), strict=True)
        return _mask([row < 0 or other.examples[row] != example for example, row in pairs])


def _mask(flags: list[bool]) -> Tensor:
    return torch.from_numpy(np.array(flags, bool))  # Several times as fast as `torch.tensor`.


def rows_by(keys: Sequence[str]) -> dict[str, Tensor]:
    """Returns the row numbers at which each key stands."""
    rows: dict[str, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return {key: torch.tensor(own) for key, own in rows.items()}


def number_labels(examples: Sequence[Example]) -> tuple[list[str], Tensor]:
    """Returns the distinct labels in order, and each example's index among them."""
    labels = sorted({example.label for example in examples})
    place = {label: index for index, label in enumerate(labels)}
    return labels, torch.from_numpy(np.array([place[x.label] for x in examples], np.int64))

"""The sufficient statistics of the linear heads, which add and subtract as images come and go."""

from dataclasses import dataclass

import torch
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank
from coen.embeddings.table import Column
from coen.embeddings.vectors import l2_normalize
from coen.progress import Progress

type Class = tuple[int, str]
"""An entry's id, and a label in it."""

_GRID = 2**16
"""Vectors are rounded to this grid. fp64 then sums them exactly, so subtracting leaves no trace."""
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Moments:
    """Of unit vectors, for each fold."""

    classes: list[Class]
    """In order. Each has an image."""
    counts: Tensor
    """`[folds, classes]`."""
    sums: Tensor
    """`[folds, classes, width]`."""
    products: Tensor
    """Σ x xᵀ: `[folds, width, width]`."""

    @staticmethod
    def empty(width: int) -> Moments:
        shapes = (FOLDS, 0), (FOLDS, 0, width), (FOLDS, width, width)
        return Moments([], *(torch.zeros(shape, dtype=torch.float64) for shape in shapes))

    def updated(
        self, column: Column, added: EmbeddingBank, removed: EmbeddingBank, progress: Progress
    ) -> Moments:
        if not (len(added) or len(removed)):
            return self
        classes = sorted({*self.classes, *classes_of(added)})
        place = {key: number for number, key in enumerate(classes)}
        counts = self.counts.new_zeros(FOLDS, len(classes))
        sums = self.sums.new_zeros(FOLDS, len(classes), self.sums.shape[2])
        old = [place[key] for key in self.classes]
        counts[:, old], sums[:, old], products = self.counts, self.sums, self.products.clone()

        progress.expect((len(added) + len(removed)) / _ROWS_AT_ONCE)
        for bank, sign in ((added, 1), (removed, -1)):
            targets = torch.tensor([place[key] for key in classes_of(bank)], dtype=torch.long)
            for fold in bank.folds.unique().tolist():
                for rows in (bank.folds == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
                    x = l2_normalize(bank.embeddings[rows].gather(column), torch.float64)
                    x = x.mul_(_GRID).round_().div_(_GRID)
                    counts[fold] += sign * targets[rows].bincount(minlength=len(classes))
                    sums[fold].index_add_(0, targets[rows], x, alpha=sign)
                    products[fold].addmm_(x.T, x, alpha=sign)
                    progress.advance("fitting heads", len(rows) / _ROWS_AT_ONCE)

        if len(kept := counts.sum(0).nonzero()[:, 0]) < len(classes):
            classes, counts, sums = [classes[n] for n in kept], counts[:, kept], sums[:, kept]
        return Moments(classes, counts, sums, products)


@dataclass(frozen=True)
class PoolMoments:
    router: Moments
    """Of all queries."""
    entries: dict[int, Moments]
    """Of each entry's features."""

    @staticmethod
    def of(bank: EmbeddingBank, progress: Progress) -> PoolMoments:
        empty = PoolMoments(Moments.empty(bank.embeddings.width), {})
        return empty.updated(bank, bank[torch.arange(0)], progress)

    def updated(
        self, added: EmbeddingBank, removed: EmbeddingBank, progress: Progress
    ) -> PoolMoments:
        """An entry that neither gains nor loses an image keeps its very moments."""
        router, entries = self.router.updated("queries", added, removed, progress), {}
        for entry_id in dict.fromkeys(entry_id for entry_id, _ in router.classes):
            before = self.entries.get(entry_id) or Moments.empty(added.embeddings.width)
            changes = added.of_entry(entry_id), removed.of_entry(entry_id)
            entries[entry_id] = before.updated("features", *changes, progress)
        return PoolMoments(router, entries)


def classes_of(bank: EmbeddingBank) -> list[Class]:
    return list(zip(bank.entries.tolist(), (x.label for x in bank.examples), strict=True))

"""Fitting an early exit's heads from moments, which follow an edit as the other heads' do."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from coen.embeddings.bank import FOLDS, EmbeddingBank
from coen.embeddings.table import Column
from coen.heads.exits import ExitHeads
from coen.heads.fitting import calibrated_heads, fit_routers
from coen.heads.linear import LinearHead
from coen.heads.moments import Moments
from coen.heads.pool import Pool
from coen.progress import Progress

type KeptMoments = Mapping[tuple[Column, int | None], Moments]
"""By column and entry. None is all the entries."""


@dataclass(frozen=True)
class SummaryMoments:
    """Sums only what is asked for, and starts from the parent's sums where those are kept."""

    bank: EmbeddingBank
    added: EmbeddingBank
    removed: EmbeddingBank
    parent: KeptMoments
    progress: Progress
    used: dict[tuple[Column, int | None], Moments] = field(default_factory=dict)

    def of(self, column: Column, entry_id: int | None) -> Moments:
        before, changes = self.parent.get((column, entry_id)), (self.added, self.removed)
        if before is None:
            width = self.bank.embeddings.width
            before, changes = Moments.empty(width), (self.bank, EmbeddingBank.empty(width))
        added, removed = (x if entry_id is None else x.of_entry(entry_id) for x in changes)
        self.used[column, entry_id] = before.updated(column, added, removed, self.progress)
        return self.used[column, entry_id]


def fit_exit(
    pool: Pool, moments: SummaryMoments, sample: EmbeddingBank, column: Column, own: Collection[int]
) -> list[ExitHeads]:
    """Returns the heads of all images, and then those without each fold.

    The entries in `own` get a head of their own, and the others keep the router's shares.
    """
    fit = fit_routers(moments.of(column, None), sample, column, [pool.entries] * (1 + FOLDS))
    heads = [
        ExitHeads(
            x.pool,
            LinearHead(x.pool.router.weight.clone(), x.pool.router.bias.clone()),
            x.familiarity,
        )
        for x in (fit.whole, *fit.out_of_fold)
    ]
    for row, entry in enumerate(pool.entries):
        if entry.id in own and len(pool.entries) > 1:  # A lone entry's head is the router.
            fits = calibrated_heads(moments.of(column, entry.id), sample.of_entry(entry.id), column)
            for within, (head, _) in zip((x.within for x in heads), fits, strict=True):
                within.weight[pool.pair_entries == row] = head.weight.to(within.weight.dtype)
                within.bias[pool.pair_entries == row] = head.bias.to(within.bias.dtype)
    return heads

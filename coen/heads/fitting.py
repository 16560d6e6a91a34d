"""Fitting a pool's linear heads from their moments: once in all, and once without each fold."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank
from coen.embeddings.table import Column
from coen.heads.familiarity import Familiarity
from coen.heads.linear import LinearFit, whitened_cosine
from coen.heads.moments import Moments, PoolMoments, classes_of
from coen.heads.pool import Entry, Pool, Prompts

_TEMPERATURE_IMAGES = 1000
"""From each fold."""


class Fitted(NamedTuple):
    pool: Pool
    familiarity: Familiarity
    """Not yet calibrated."""
    counts: Tensor
    """The images of each label."""


@dataclass(frozen=True)
class PoolFit:
    whole: Fitted
    out_of_fold: list[Fitted]
    """Each has all the labels, though its fold may have left some no image."""


def fit_pool(moments: PoolMoments, sample: EmbeddingBank, prompts: Prompts) -> PoolFit:
    """Fits the linear heads and the router. `sample`, of their images, sets the temperatures."""
    classes, query_sums = moments.router.classes, moments.router.sums.sum(0)
    entries = []
    for entry_id, own in moments.entries.items():
        unseen = sample[(sample.entries == entry_id) & ~sample.trained_on]
        inside = torch.tensor([number == entry_id for number, _ in classes])
        key = (query_sums[inside].sum(0) / own.counts.sum()).float()
        labels, prompt = [label for _, label in own.classes], prompts.get(entry_id)
        heads = calibrated_heads(own, unseen, "features")
        entries.append([Entry(entry_id, key, prompt, labels, fit.head) for fit in heads])

    return fit_routers(moments.router, sample, "queries", list(zip(*entries, strict=True)))


def fit_routers(
    moments: Moments, sample: EmbeddingBank, column: Column, entries: Sequence[Sequence[Entry]]
) -> PoolFit:
    """Fits a router to `column`. `entries` are those of the whole fit, and then of each fold's."""
    fitted, routers = [], calibrated_heads(moments, sample, column)
    counts, sums = map(_whole_and_out_of_fold, (moments.counts, moments.sums))
    for own_entries, router, n, total in zip(entries, routers, counts, sums, strict=True):
        pool = Pool(own_entries, router.head)
        prototypes = F.normalize(pool.sum_by_label(total.T).T).to(router.head.weight.dtype)
        familiarity = Familiarity(prototypes, 1 / router.typical_scores)
        fitted.append(Fitted(pool, familiarity, pool.sum_by_label(n[None])[0].long()))
    return PoolFit(fitted[0], fitted[1:])


_fits: WeakKeyDictionary[Moments, list[LinearFit]] = WeakKeyDictionary()


def fit_heads(moments: Moments) -> list[LinearFit]:
    """Returns the head of all images in fp64, and then in fp32 that of all but each fold.

    It remembers them while the moments live, so an unchanged entry costs nothing.
    """
    if moments not in _fits:
        parts = map(_whole_and_out_of_fold, (moments.counts, moments.sums, moments.products))
        (all_counts, all_sums, products), *others = zip(*parts, strict=True)
        heads = [whitened_cosine(all_counts, all_sums, products, torch.float64)]
        for counts, sums, products in others:
            # With nothing in the fold or nothing outside it, the head judges no image.
            if 0 < counts.sum() < all_counts.sum():
                heads.append(whitened_cosine(counts, sums, products, torch.float32))
            else:
                heads.append(heads[0])
        _fits[moments] = heads
    return _fits[moments]


def calibrated_heads(moments: Moments, images: EmbeddingBank, column: Column) -> list[LinearFit]:
    """Returns the heads at the temperature that cross-validation on `images` finds best."""
    heads, place = fit_heads(moments), {key: n for n, key in enumerate(moments.classes)}
    targets = torch.tensor([place[key] for key in classes_of(images)], dtype=torch.long)
    elsewhere = moments.counts.sum(0) > moments.counts
    logits, truths = [], []
    for fold in range(FOLDS):
        rows = ((images.folds == fold) & elsewhere[fold, targets]).nonzero()[:, 0]
        rows = rows[:: len(rows) // _TEMPERATURE_IMAGES + 1]
        logits.append(heads[1 + fold].head.scores(images.embeddings[rows].gather(column)).float())
        truths.append(targets[rows])
    factor = fit_temperature_scale(torch.cat(logits), torch.cat(truths))
    return [head.scaled(factor) for head in heads]


def fit_temperature_scale(logits: Tensor, targets: Tensor) -> float:
    """Returns the factor on `logits` of least loss, with a prior that keeps it near 1."""

    def loss(eighths: int) -> float:
        scaled = logits * 2 ** (octaves := eighths / 8)
        return F.cross_entropy(scaled, targets, reduction="sum").item() + octaves**2

    steps = range(-24, 24)
    best = steps.start + bisect_left(steps, True, key=lambda step: loss(step + 1) >= loss(step))
    return math.pow(2, best / 8)


def _whole_and_out_of_fold(by_fold: Tensor) -> list[Tensor]:
    total = by_fold.sum(0)
    return [total, *(total - own for own in by_fold)]

"""Fitting the heads of large labels: those that are served, and those that judge them."""

import threading
from collections.abc import Mapping
from dataclasses import replace

import torch
from cachetools import LRUCache, cached
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank, rows_by
from coen.embeddings.holdout import VALIDATION_FOLD
from coen.heads.fitting import PoolFit
from coen.heads.local_ridge import CachingLocalRidge
from coen.heads.moments import Class, classes_of
from coen.heads.pool import Entry, Pool
from coen.heads.subspaces import Subspace, SubspaceHead
from coen.progress import Progress

MIN_IMAGES = 90
MAX_IMAGES = 500
"""Of a label, to fit its subspace on."""
HELD_EVERY = 3 * FOLDS
"""Of a label's groups: a third of the validation fold. The subspace gains much from the rest."""
CALIBRATION_IMAGES = 3000
CACHED_SUBSPACES = 1000


def unchanged_subspaces(parent: Pool | None, changed: EmbeddingBank) -> dict[Class, Subspace]:
    """Returns the parent's subspaces, less those of the labels that gain or lose an image."""
    stale = set(classes_of(changed))
    return {
        (entry.id, label): subspace
        for entry in (parent.entries if parent else ())
        if isinstance(entry.second_head, SubspaceHead)
        for label, subspace in entry.second_head.subspaces.items()
        if (entry.id, label) not in stale
    }


def with_large_labels(
    fit: PoolFit, bank: EmbeddingBank, known: Mapping[Class, Subspace], progress: Progress
) -> PoolFit:
    """Adds the heads of large labels to the whole pool, and to that without the validation fold."""
    whole, validating = fit.whole, fit.out_of_fold[VALIDATION_FOLD]
    served, judging = [], []
    for entry, linear in zip(whole.pool.entries, validating.pool.entries, strict=True):
        images = bank.of_entry(entry.id)
        by_label = dict(sorted(rows_by([example.label for example in images.examples]).items()))
        head = _fit_head(linear, images, by_label, known, progress)
        served.append(replace(entry, second_head=head))
        judging.append(_judging(linear, images, by_label, head, progress) if head else linear)
    out_of_fold = list(fit.out_of_fold)
    out_of_fold[VALIDATION_FOLD] = validating._replace(pool=Pool(judging, validating.pool.router))
    return PoolFit(whole._replace(pool=Pool(served, whole.pool.router)), out_of_fold)


def _fit_head(
    linear: Entry,
    images: EmbeddingBank,
    by_label: Mapping[str, Tensor],
    known: Mapping[Class, Subspace],
    progress: Progress,
) -> SubspaceHead | None:
    """`linear` is the entry as fitted without the validation fold. It needs two large labels."""
    is_held, large = images.groups % HELD_EVERY == VALIDATION_FOLD, {}
    for label, rows in by_label.items():
        if len(rows) > MIN_IMAGES and MIN_IMAGES <= (~is_held[rows]).sum() < len(rows):
            large[label] = rows[~is_held[rows]], rows[is_held[rows]]
    if len(large) < 2:
        return None

    progress.expect(2 * len(large))
    subspaces = {}
    for label, (rows, _) in large.items():
        subspaces[label] = known.get((linear.id, label)) or _subspace(images, rows)
        progress.advance("fitting heads", 1)

    each = CALIBRATION_IMAGES // len(large) + 1
    held = images[torch.cat([images.first_by_hash(rows, each) for _, rows in large.values()])]
    features, place = held.features, {label: n for n, label in enumerate(linear.labels)}
    targets = torch.tensor([place[example.label] for example in held.examples])
    probabilities = linear.probabilities(features)
    return SubspaceHead(subspaces).calibrated(probabilities, linear.labels, features, targets)


def _judging(
    linear: Entry,
    images: EmbeddingBank,
    by_label: Mapping[str, Tensor],
    served: SubspaceHead,
    progress: Progress,
) -> Entry:
    """Returns the entry as it is served, but fitted without the validation fold."""
    is_fitted, subspaces = images.folds != VALIDATION_FOLD, {}
    for label in served.subspaces:
        if len(rows := by_label[label][is_fitted[by_label[label]]]):
            subspaces[label] = _subspace(images, rows)
        progress.advance("fitting heads", 1)
    if len(subspaces) < 2:
        return linear
    return replace(
        linear,
        second_head=replace(served, subspaces=subspaces),
        local_ridge=CachingLocalRidge(images[is_fitted], subspaces),
    )


@cached(
    LRUCache(CACHED_SUBSPACES),
    key=lambda images, rows: images.embeddings[rows].identity,
    lock=threading.Lock(),
)
def _subspace(images: EmbeddingBank, rows: Tensor) -> Subspace:
    return Subspace.of(images[images.first_by_hash(rows, MAX_IMAGES)].features)

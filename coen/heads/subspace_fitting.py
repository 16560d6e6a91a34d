"""Fitting a pool's subspace heads. A label that did not change keeps the parent's subspace."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from coen.embeddings.bank import FOLDS, EmbeddingBank, rows_by
from coen.embeddings.holdout import VALIDATION_FOLD
from coen.heads.fitting import PoolFit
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


def with_subspaces(
    fit: PoolFit, bank: EmbeddingBank, known: Mapping[Class, Subspace], progress: Progress
) -> Pool:
    """Returns the whole pool, with a subspace head in each entry that has two large labels."""
    pool, validating = fit.whole.pool, fit.out_of_fold[VALIDATION_FOLD].pool.entries
    entries = [
        replace(entry, second_head=_fit_head(linear, bank.of_entry(entry.id), known, progress))
        for entry, linear in zip(pool.entries, validating, strict=True)
    ]
    return Pool(entries, pool.router)


def _fit_head(
    linear: Entry, images: EmbeddingBank, known: Mapping[Class, Subspace], progress: Progress
) -> SubspaceHead | None:
    """`linear` is the entry as fitted without the validation fold."""
    is_held, large = images.groups % HELD_EVERY == VALIDATION_FOLD, {}
    for label, rows in sorted(rows_by([example.label for example in images.examples]).items()):
        if len(rows) > MIN_IMAGES and MIN_IMAGES <= (~is_held[rows]).sum() < len(rows):
            large[label] = rows[~is_held[rows]], rows[is_held[rows]]
    if len(large) < 2:
        return None

    progress.expect(sum((linear.id, label) not in known for label in large))
    subspaces = {}
    for label, (rows, _) in large.items():
        if (subspace := known.get((linear.id, label))) is None:
            subspace = Subspace.of(images[images.first_by_hash(rows, MAX_IMAGES)].features)
            progress.advance("fitting heads", 1)
        subspaces[label] = subspace

    each = CALIBRATION_IMAGES // len(large) + 1
    held = images[torch.cat([images.first_by_hash(rows, each) for _, rows in large.values()])]
    features, place = held.features, {label: n for n, label in enumerate(linear.labels)}
    targets = torch.tensor([place[example.label] for example in held.examples])
    probabilities = linear.probabilities(features)
    return SubspaceHead(subspaces).calibrated(probabilities, linear.labels, features, targets)

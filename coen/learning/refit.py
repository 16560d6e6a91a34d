"""From a changed state to the next version, at about the cost of what changed."""

import threading
from contextlib import suppress

from cachetools import LRUCache

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import stable_sample
from coen.embeddings.shards import bank_digests
from coen.evaluation.assessment import assess
from coen.evaluation.cross_validation import cross_validate
from coen.evaluation.doubts import doubted_before, doubts_file
from coen.evaluation.guard import ConfidenceChange, confidence_changes
from coen.heads.fitting import fit_pool
from coen.heads.moments import PoolMoments
from coen.heads.overrides import Overrides
from coen.heads.predictor import PoolPredictor
from coen.heads.subspace_fitting import unchanged_subspaces, with_subspaces
from coen.learning.state import ModelState, StoredState
from coen.progress import Progress
from coen.recipe import FitResult
from coen.store.blobs import derive
from coen.store.examples import dropped_file, fingerprint, read_dropped
from coen.store.records import Files
from coen_schema.report import Dropped

SAMPLE_SIZE = 10_000
"""A larger model's temperatures, thresholds and accuracies come from a sample."""
CACHED_HEADS = 24
"""Routers and entries whose moments stay in RAM: 28 MB each with ViT-B."""

_moments: LRUCache[tuple[str, ...], PoolMoments] = LRUCache(
    CACHED_HEADS, lambda moments: 1 + len(moments.entries)
)
_moments_lock = threading.Lock()


def refit(state: ModelState, parent: StoredState, progress: Progress) -> FitResult:
    """Fits the heads to `state`, which was derived from `parent`, and cross-validates them."""
    bank, old = state.bank, parent.state.bank
    is_new = bank.differs_from(old)
    added, removed = bank[is_new], old[old.differs_from(bank)]
    with _moments_lock:
        old_moments = _moments.get(bank_digests(parent.files))
    old_moments = old_moments or _remember(parent.files, PoolMoments.of(old, progress))
    moments = old_moments.updated(added, removed, progress)

    sample = stable_sample(bank, SAMPLE_SIZE)
    fit = fit_pool(moments, bank[sample], state.prompts)
    known = unchanged_subspaces(parent.pool, EmbeddingBank.join([added, removed]))
    pool = with_subspaces(fit, bank, known, progress)
    progress.advance("checking the version")
    judged = sample | is_new | doubted_before(parent.files, bank)
    checked = cross_validate(fit, bank, judged)
    held_out = checked[sample[judged] & checked.evaluable]
    familiarity = fit.whole.familiarity.calibrated(pool, held_out.familiarity, held_out.entries)

    gone = removed[~removed.among(added.examples)]
    dropped = read_dropped(parent.files) - set(map(fingerprint, added.examples))
    shaped = sorted(set(gone.entries[gone.trained_on].tolist()) & set(pool.ids.tolist()))
    files = derive(
        parent.files,
        PoolPredictor(pool, familiarity, Overrides.of(bank)).to_files()
        | parent.stored_bank.files_of(bank)
        | dropped_file(dropped | set(map(fingerprint, gone.examples)))
        | doubts_file(checked),
    )
    _remember(files, moments)

    def changes() -> dict[str, ConfidenceChange]:
        old_fit = fit_pool(old_moments, old[stable_sample(old, SAMPLE_SIZE)], parent.state.prompts)
        return confidence_changes(old_fit, old, fit, bank)

    return FitResult(
        files,
        assess(bank, pool, checked, sample[judged], set(old.numbered_labels[0])),
        Dropped(images=len(gone), prompts=shaped) if len(gone) else None,
        changes,
    )


def _remember(files: Files, moments: PoolMoments) -> PoolMoments:
    with _moments_lock, suppress(ValueError):  # A pool too large for the cache is summed afresh.
        if files:
            _moments[bank_digests(files)] = moments
    return moments

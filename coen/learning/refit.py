"""From a changed state to the next version, at about the cost of what changed."""

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import stable_sample
from coen.embeddings.shards import bank_digests
from coen.evaluation.assessment import assess
from coen.evaluation.comparison import compare
from coen.evaluation.cross_validation import cross_validate, to_judge
from coen.evaluation.doubts import doubted_before, doubts_file
from coen.evaluation.earning import earn_exits
from coen.evaluation.scenes import alike_labels
from coen.evaluation.verdicts import verdicts_file
from coen.heads.exit_fitting import KeptMoments, SummaryMoments
from coen.heads.fitting import PoolFit, fit_pool
from coen.heads.moments import PoolMoments
from coen.heads.overrides import Overrides
from coen.heads.predictor import PoolPredictor
from coen.heads.subspace_fitting import unchanged_subspaces, with_large_labels
from coen.learning import lost_tokens
from coen.learning.state import ModelState, StoredState
from coen.progress import Progress
from coen.recipe import FitResult
from coen.store.blobs import Unchanged, derive
from coen.store.examples import dropped_file, fingerprint, fingerprint_of, read_dropped
from coen.store.records import Files
from coen_schema.report import Dropped

SAMPLE_SIZE = 10_000
"""A larger model's temperatures, thresholds and accuracies come from a sample."""
CACHED_HEADS = 40
"""Routers, entries and exits whose moments stay in RAM: 28 MB each with ViT-B."""


class _Fitted(NamedTuple):
    moments: PoolMoments
    fit: PoolFit | None
    """None for a model with no image."""
    summaries: KeptMoments
    """Of the exits that were tried."""


_fitted: LRUCache[tuple[str, ...], _Fitted] = LRUCache(
    CACHED_HEADS, lambda fitted: 1 + len(fitted.moments.entries) + len(fitted.summaries)
)
_fitted_lock = threading.Lock()


def refit(
    state: ModelState,
    parent: StoredState,
    progress: Progress,
    renamed: Mapping[str, str] | None = None,
    more_files: Mapping[str, bytes] | None = None,
    also_dropped: Collection[str] = (),
) -> FitResult:
    """Fits the heads to `state`, which was derived from `parent`, and cross-validates them.

    `also_dropped` are the hashes of images that were never taught.
    """
    bank, old = state.bank, parent.state.bank
    is_new = bank.differs_from(old)
    added, removed = bank[is_new], old[old.differs_from(bank)]
    old_moments, old_fit, old_summaries = _fit_of(parent, progress)
    moments = old_moments.updated(added, removed, progress)

    sample = stable_sample(bank, SAMPLE_SIZE)
    known = unchanged_subspaces(parent.pool, EmbeddingBank.join([added, removed]))
    fit = with_large_labels(fit_pool(moments, bank[sample], state.prompts), bank, known, progress)
    progress.advance("checking the version")
    judged = sample | is_new | doubted_before(parent.files, bank)
    checked = cross_validate(fit, images := to_judge(bank, judged))
    summaries = SummaryMoments(bank, added, removed, old_summaries, progress)
    pool, alike = fit.whole.pool, alike_labels(bank)
    exits, served = earn_exits(pool, images, checked, sample[judged], alike, summaries)
    held_out = served[sample[judged] & checked.evaluable]
    familiarity = fit.whole.familiarity.calibrated(
        pool, held_out.familiarity, held_out.entries, held_out.left_early
    )
    progress.advance("checking the version")
    # An image that no head can judge is still compared: the parent may know it by another name.
    paired = sample[judged] & (checked.all_heads | ~checked.evaluable)
    comparison = None
    if old_fit:
        comparison = compare(old_fit, old, checked[paired], images[paired], renamed or {})

    gone = removed[~removed.among(added.examples)]
    dropped = read_dropped(parent.files) - set(map(fingerprint, added.examples))
    shaped = sorted(set(gone.entries[gone.trained_on].tolist()) & set(pool.ids.tolist()))
    files = derive(
        parent.files,
        PoolPredictor(pool, familiarity, Overrides.of(bank), exits).to_files()
        | parent.stored_bank.files_of(bank)
        | dropped_file(
            {*dropped, *map(fingerprint, gone.examples), *map(fingerprint_of, also_dropped)}
        )
        | doubts_file(checked)
        | verdicts_file(held_out)
        | (
            {lost_tokens.FILE: Unchanged(lost_tokens.FILE)}
            if lost_tokens.FILE in parent.files
            else {}
        )
        | dict(more_files or {}),
    )
    _remember(files, _Fitted(moments, fit, summaries.used))
    return FitResult(
        files,
        assess(bank, pool, served, sample[judged], comparison, alike),
        Dropped(images=len(gone), prompts=shaped) if len(gone) else None,
        comparison,
    )


def _fit_of(stored: StoredState, progress: Progress) -> _Fitted:
    with _fitted_lock:
        if found := _fitted.get(bank_digests(stored.files)):
            return found
    moments = PoolMoments.of(bank := stored.state.bank, progress)
    if not len(bank):
        return _Fitted(moments, None, {})
    fit = fit_pool(moments, bank[stable_sample(bank, SAMPLE_SIZE)], stored.state.prompts)
    known = unchanged_subspaces(stored.pool, EmbeddingBank.empty(bank.embeddings.width))
    fit = with_large_labels(fit, bank, known, progress)
    return _remember(stored.files, _Fitted(moments, fit, {}))


def _remember(files: Files, fitted: _Fitted) -> _Fitted:
    with _fitted_lock, suppress(ValueError):  # A pool too large for the cache is summed afresh.
        _fitted[bank_digests(files)] = fitted
    return fitted

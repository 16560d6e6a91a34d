"""Which images may leave the ViT early: each pool entry earns its exits on held-out images."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank
from coen.embeddings.table import Column, summary_column
from coen.embeddings.vectors import l2_normalize
from coen.evaluation.cross_validation import OutOfFold
from coen.evaluation.estimates import upper_bound
from coen.heads.exits import Exit, Signals, read
from coen.heads.familiarity import unknown_at
from coen.heads.fitting import Fitted, fit_routers
from coen.heads.moments import Moments
from coen.heads.pool import Pool

MIN_IMAGES = 100
MIN_LABEL_IMAGES = 10
"""Different held-out photos, of an entry and of a label, for them to be an early answer."""
MIN_CONFIDENCE = 0.9
UNFAMILIAR_SHARE, FAR_SHARE = 0.25, 0.03
"""The least familiar images and the farthest go on, and with them most of what was never taught."""
GAIN_SHARE = 0.5
"""What an answer that an exit mends counts for, against one that it spoils."""
MAX_LOSS, MAX_BOUND = 0.001, 0.02
"""Of an entry's accuracy: on its held-out images, and at the confidence bound."""
MIN_SHARE = 0.05
"""Of an entry's images. An exit that fewer would take is not worth its risk."""


class Earned(NamedTuple):
    exits: dict[int, Exit]
    served: OutOfFold
    """The predictions as they are served: an exit's, where the image leaves."""


class _Candidate(NamedTuple):
    """An exit's head, and what it says of each image out of fold."""

    whole: Fitted
    probabilities: Tensor
    signals: Signals


class _Evidence(NamedTuple):
    full: OutOfFold
    weights: Tensor
    """Of each image. Labels count alike, and near-duplicates as one."""
    entries: list[tuple[Tensor, Tensor]]
    """Those that have enough: each one's labels, and its effective number of images."""
    is_answer: Tensor
    """Whether a label has enough: `[labels]`."""


def earn_exits(
    pool: Pool,
    bank: EmbeddingBank,
    images: EmbeddingBank,
    full: OutOfFold,
    sampled: Tensor,
    alike: Collection[str],
    moments_of: Callable[[Column], Moments],
) -> Earned:
    """`full` holds the whole pass's predictions for `images`, of which the `sampled` count."""
    columns = bank.embeddings.columns
    numbers = [number for number in range(len(columns)) if summary_column(number) in columns]
    evidence = _evidence(pool, full, sampled & full.evaluable, alike)
    if not (numbers and evidence.entries):
        return Earned({}, full)

    @cache
    def candidate(number: int) -> _Candidate:
        return _cross_validate(pool, images, sampled, number, moments_of)

    corrected = bank[bank.overridden].embeddings

    def in_turn(numbers: Sequence[int]) -> Earned:
        exits, served = {}, full
        for number in numbers:
            whole, probabilities, signals = candidate(number)
            thresholds, unknown = _thresholds(candidate(number), evidence, served)
            if thresholds.confidence.isfinite().any():
                overrides = l2_normalize(corrected.gather(summary_column(number)))
                exits[number] = Exit(
                    number, whole.pool, whole.familiarity, thresholds, unknown, overrides
                )
                leaves = exits[number].decide(probabilities, signals).leaves & ~served.left_early
                served = _leaving(served, leaves, probabilities)
        return Earned(exits, served)

    # Where the last exit is of no use the earlier ones are not fitted, which keeps edits quick.
    return in_turn(numbers) if in_turn(numbers[-1:]).exits else Earned({}, full)


def _evidence(pool: Pool, full: OutOfFold, counts: Tensor, alike: Collection[str]) -> _Evidence:
    count, truth = len(pool.labels), full.truth[counts]
    families, family, sizes = (full.groups[counts] * count + truth).unique(
        return_inverse=True, return_counts=True
    )
    photos = (families % count).bincount(minlength=count)
    each = 1 / photos.clamp(min=MIN_LABEL_IMAGES).double()
    weights = each.new_zeros(len(counts)).masked_scatter(counts, each[truth] / sizes[family])

    # Photos of a few scenes are easy to tell apart by their colours, and new ones will not be.
    is_fair = torch.tensor([label not in alike for label in pool.labels])
    places = torch.searchsorted(pool.ids.sort().values, full.entries[counts])
    held = (truth * len(pool.ids) + places).bincount(minlength=count * len(pool.ids))
    homes, entries = held.view(count, -1).argmax(1), []
    for place in range(len(pool.ids)):
        labels = (homes == place) & is_fair
        total, squares = ((photos * x)[labels].sum() for x in (each, each**2))
        if total and (effective := total**2 / squares) >= MIN_IMAGES:
            entries.append((labels, effective))
    return _Evidence(full, weights, entries, photos >= MIN_LABEL_IMAGES)


def _cross_validate(
    pool: Pool,
    images: EmbeddingBank,
    sampled: Tensor,
    number: int,
    moments_of: Callable[[Column], Moments],
) -> _Candidate:
    column = summary_column(number)
    fit = fit_routers(moments_of(column), images[sampled], column, [pool.entries] * (1 + FOLDS))
    probabilities, signals = torch.empty(len(images), len(pool.labels)), torch.empty(3, len(images))
    for fold, fitted in enumerate(fit.out_of_fold):
        rows = (images.folds == fold).nonzero()[:, 0]
        own = read(fitted.pool, fitted.familiarity, images.embeddings[rows].gather(column))
        probabilities[rows], signals[:, rows] = own[0].float(), torch.stack(own[1]).float()
    return _Candidate(fit.whole, probabilities, Signals(*signals))


def _thresholds(
    candidate: _Candidate, evidence: _Evidence, served: OutOfFold
) -> tuple[Signals, Tensor]:
    """Returns each label's thresholds and `unknown_at`. `served` has the earlier exits' answers."""
    (full, weights, entries, is_answer), signals = evidence, candidate.signals
    thresholds = torch.full((3, len(is_answer)), torch.inf)
    unknown = torch.full((len(is_answer),), 0.5)
    early = candidate.probabilities.argmax(1)
    predicted = served.predicted.where(served.left_early, early)
    change = (predicted == full.truth).double() - (full.predicted == full.truth).double()
    # To mend what only the linear heads got wrong is no gain, if others serve too.
    spoilt_and_mended = weights * torch.stack([change < 0, (change > 0) & full.all_heads])

    for labels, effective in entries:
        own = labels[full.truth] & (weights > 0)
        familiar = signals.familiarity[own].quantile(UNFAMILIAR_SHARE)
        near = signals.cosine[own].quantile(FAR_SHARE)
        # Any image that would get one of its labels counts, also one of another entry.
        taken = (labels & is_answer)[predicted] & (weights > 0)
        may_leave = taken & ~served.left_early & (signals.confidence >= MIN_CONFIDENCE)
        may_leave &= (signals.familiarity >= familiar) & (signals.cosine >= near)
        rows = may_leave.nonzero()[:, 0]
        rows = rows[signals.confidence[rows].argsort(descending=True, stable=True)]

        so_far = spoilt_and_mended[:, taken & served.left_early].sum(1, keepdim=True)
        spoilt, mended = (so_far + spoilt_and_mended[:, rows].cumsum(1)) / weights[own].sum()
        confidences, credit = signals.confidence[rows], GAIN_SHARE * mended
        is_safe = spoilt - credit <= MAX_LOSS
        is_safe &= upper_bound(spoilt, effective) - credit <= MAX_BOUND
        is_safe &= weights[rows].cumsum(0) >= MIN_SHARE * weights[own].sum()
        is_safe &= confidences.diff(append=torch.tensor([-1.0])) < 0  # Equals leave together.
        if is_safe.any():
            least = torch.stack([confidences[is_safe][-1], familiar, near])
            thresholds[:, labels & is_answer] = least[:, None]
            unknown[labels] = unknown_at(signals.familiarity[own])
    return Signals(*thresholds), unknown


def _leaving(served: OutOfFold, leaves: Tensor, early: Tensor) -> OutOfFold:
    probabilities = early.where(leaves[:, None], served.probabilities)
    best, predicted = probabilities.max(1)
    return replace(
        served,
        probabilities=probabilities,
        predicted=predicted,
        predicted_probability=best,
        left_early=served.left_early | leaves,
    )

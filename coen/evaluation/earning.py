"""Which images may leave the ViT early: each pool entry earns its exits on held-out images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.table import Column, summary_column
from coen.embeddings.vectors import l2_normalize
from coen.evaluation.cross_validation import OutOfFold
from coen.evaluation.estimates import upper_bound
from coen.heads.exit_fitting import SummaryMoments, fit_exit
from coen.heads.exits import Exit, ExitHeads, Signals
from coen.heads.familiarity import unknown_at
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
    """An exit's heads, and what they say of each image out of fold."""

    heads: ExitHeads
    probabilities: Tensor
    signals: Signals


class _Evidence(NamedTuple):
    full: OutOfFold
    weights: Tensor
    """Of each image. Labels count alike, and near-duplicates as one."""
    entries: dict[int, tuple[Tensor, Tensor]]
    """Those that have enough, by id: each one's labels, and its effective number of images."""
    is_answer: Tensor
    """Whether a label has enough: `[labels]`."""


def earn_exits(
    pool: Pool,
    images: EmbeddingBank,
    full: OutOfFold,
    sampled: Tensor,
    alike: Collection[str],
    moments: SummaryMoments,
) -> Earned:
    """`full` holds the whole pass's predictions for `images`, of which the `sampled` count."""
    columns = moments.bank.embeddings.columns
    numbers = [number for number in range(len(columns)) if summary_column(number) in columns]
    evidence = _evidence(pool, full, sampled & full.evaluable, alike)
    if not (numbers and evidence.entries):
        return Earned({}, full)

    def candidate(number: int, entries: Collection[int]) -> _Candidate:
        column = summary_column(number)
        heads, *out_of_fold = fit_exit(pool, moments, images[sampled], column, entries)
        return _Candidate(heads, *_cross_validate(out_of_fold, images, column))

    # An entry that the last exit cannot help is not tried at the others, which keeps edits quick.
    last = candidate(numbers[-1], evidence.entries)
    is_helped = _thresholds(last, evidence, full)[0].confidence.isfinite()
    entries = {key: own for key, own in evidence.entries.items() if is_helped[own[0]].any()}
    if not entries:
        return Earned({}, full)
    candidates = {n: last if n == numbers[-1] else candidate(n, entries) for n in numbers}
    corrected = moments.bank[moments.bank.overridden]
    return _in_turn(candidates, evidence._replace(entries=entries), corrected)


def _in_turn(
    candidates: Mapping[int, _Candidate], evidence: _Evidence, corrected: EmbeddingBank
) -> Earned:
    exits, served = {}, evidence.full
    for number, own in candidates.items():
        thresholds, unknown = _thresholds(own, evidence, served)
        if thresholds.confidence.isfinite().any():
            overrides = l2_normalize(corrected.embeddings.gather(summary_column(number)))
            exits[number] = Exit(number, own.heads, thresholds, unknown, overrides)
            leaves = exits[number].decide(own.probabilities, own.signals).leaves
            served = _leaving(served, leaves & ~served.left_early, own.probabilities)
    return Earned(exits, served)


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
    ids = pool.ids.sort().values
    held = truth * len(ids) + torch.searchsorted(ids, full.entries[counts])
    homes, entries = ids[held.bincount(minlength=count * len(ids)).view(count, -1).argmax(1)], {}
    for entry_id in ids.tolist():
        labels = (homes == entry_id) & is_fair
        total, squares = ((photos * x)[labels].sum() for x in (each, each**2))
        if total and (effective := total**2 / squares) >= MIN_IMAGES:
            entries[entry_id] = labels, effective
    return _Evidence(full, weights, entries, photos >= MIN_LABEL_IMAGES)


def _cross_validate(
    out_of_fold: Sequence[ExitHeads], images: EmbeddingBank, column: Column
) -> tuple[Tensor, Signals]:
    probabilities = torch.empty(len(images), len(out_of_fold[0].pool.labels))
    signals = torch.empty(len(Signals._fields), len(images))
    for fold, heads in enumerate(out_of_fold):
        rows = (images.folds == fold).nonzero()[:, 0]
        own = heads.read(images.embeddings[rows].gather(column))
        probabilities[rows], signals[:, rows] = own[0].float(), torch.stack(own[1]).float()
    return probabilities, Signals(*signals)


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

    for labels, effective in entries.values():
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

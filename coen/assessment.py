"""From a trial to the figures of a version's report."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean

import torch
from torch import Tensor

from coen.memory import Memory
from coen.pool import Pool
from coen.report import Assessment, Confusion, LabelReport, PoolEntry, Suspect, Takeover
from coen.trial import Trial
from coen.wording import some

LISTED = 20
SUSPECT_BELOW = 0.02
"""The probability of an image's own label."""
SUSPECT_RIVAL = 0.8
TAKEOVER_SHARE = 0.33
FEW_JUDGED = 20
TOO_ALIKE = 0.5
"""A label's distance to its own images, over its distance to them from the next label."""


def assess(memory: Memory, pool: Pool, trial: Trial, old_labels: Collection[str]) -> Assessment:
    count = len(trial.labels)
    images = trial.truth.bincount().tolist()
    judged = trial.truth[trial.fair].bincount(minlength=count).tolist()
    accuracies = _mean_by_label(trial.guess == trial.truth, trial.truth, trial.fair, count)
    confidences = _mean_by_label(trial.truth_probability, trial.truth, trial.possible, count)
    labels = [
        LabelReport(label=label, images=held, judged=n, accuracy=accuracy, confidence=confidence)
        for label, held, n, accuracy, confidence in zip(
            trial.labels, images, judged, accuracies, confidences, strict=True
        )
    ]
    rated = [(x.accuracy, x.judged) for x in labels if x.accuracy is not None]
    # Half an image on either side, so that 5 of 5 does not pass for certainty.
    variance = sum((p := (a * n + 0.5) / (n + 1)) * (1 - p) / n for a, n in rated)
    sizes = Counter(memory.entries.tolist())
    return Assessment(
        accuracy=round(fmean(a for a, _ in rated), 4) if rated else None,
        margin=round(2 * math.sqrt(variance) / len(rated), 4) if rated else None,
        labels=labels,
        confusions=[
            Confusion(label=label, taken_for=guess, images=n)
            for (label, guess), n in _mistakes(trial, trial.fair).most_common(LISTED)
        ],
        suspects=_suspects(memory, trial),
        takeovers=_takeovers(trial, old_labels),
        caveats=_caveats(labels, trial),
        pool=[
            PoolEntry(id=e.id, has_prompt=e.prompt is not None, images=sizes[e.id], labels=e.labels)
            for e in pool.entries
        ],
    )


def old_confidence(trial: Trial) -> dict[str, float]:
    judged, count = trial.old_truth >= 0, len(trial.labels)
    means = _mean_by_label(trial.old_probability, trial.old_truth, judged, count)
    return {label: m for label, m in zip(trial.labels, means, strict=True) if m is not None}


def with_changes(assessment: Assessment, parent: Assessment | None) -> Assessment:
    before = {x.label: x.accuracy for x in parent.labels} if parent else {}
    labels = [
        x.model_copy(update={"change": _difference(x.accuracy, before.get(x.label))})
        for x in assessment.labels
    ]
    change = _difference(assessment.accuracy, parent.accuracy if parent else None)
    return assessment.model_copy(update={"labels": labels, "change": change})


def _difference(after: float | None, before: float | None) -> float | None:
    return None if after is None or before is None else round(after - before, 4)


def _mean_by_label(values: Tensor, labels: Tensor, mask: Tensor, count: int) -> list[float | None]:
    sums = torch.zeros(count).index_add(0, labels[mask], values[mask].float())
    means = sums / labels[mask].bincount(minlength=count)
    return [None if math.isnan(mean) else round(mean, 4) for mean in means.tolist()]


def _mistakes(trial: Trial, mask: Tensor) -> Counter[tuple[str, str]]:
    wrong = mask & (trial.guess != trial.truth)
    pairs = zip(trial.truth[wrong].tolist(), trial.guess[wrong].tolist(), strict=True)
    return Counter((trial.labels[truth], trial.labels[guess]) for truth, guess in pairs)


def _suspects(memory: Memory, trial: Trial) -> list[Suspect]:
    doubted = (trial.truth_probability < SUSPECT_BELOW) & (trial.guess_probability > SUSPECT_RIVAL)
    rows = (doubted & trial.possible).nonzero()[:, 0]
    return [
        Suspect(
            name=(example := memory.examples[row]).name,
            sha256=example.sha256,
            label=example.label,
            looks_like=trial.labels[trial.guess[row]],
            confidence=round(float(trial.guess_probability[row]), 4),
        )
        for row in rows[trial.truth_probability[rows].argsort()][:LISTED].tolist()
    ]


def _takeovers(trial: Trial, old_labels: Collection[str]) -> list[Takeover]:
    mistakes = _mistakes(trial, trial.possible)
    sizes = Counter(trial.labels[label] for label in trial.truth[trial.possible].tolist())
    found = []
    for (old, new), taken in mistakes.most_common():
        if old in old_labels and new not in old_labels and taken >= 2:
            share = (taken / sizes[old] + mistakes[new, old] / max(sizes[new], 1)) / 2
            if share >= TAKEOVER_SHARE:
                found.append(Takeover(new_label=new, old_label=old, share=round(share, 4)))
    return found


def _caveats(labels: Sequence[LabelReport], trial: Trial) -> list[str]:
    caveats = []
    own, other = (
        _mean_by_label(1 - cosine, trial.truth, trial.possible, len(labels))
        for cosine in (trial.own_cosine, trial.other_cosine)
    )
    alike = [
        x.label
        for x, near, far in zip(labels, own, other, strict=True)
        if near is not None and far is not None and near < TOO_ALIKE * far and len(labels) > 1
    ]
    if alike:
        caveats.append(
            f"The images within {some(alike)} are much alike, as photos of one scene are. If new "
            "images come from other scenes, their accuracy will be lower than reported."
        )
    if few := [x.label for x in labels if x.judged < FEW_JUDGED]:
        caveats.append(
            f"Fewer than {FEW_JUDGED} images each could be held out of {some(few)}, so the "
            "accuracy of each, and of a small set of them, may be many points off."
        )
    return caveats

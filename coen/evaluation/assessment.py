"""From out-of-fold predictions to the figures of a version's report."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.cross_validation import OutOfFold
from coen.heads.pool import Pool
from coen.wording import some
from coen_schema.report import Assessment, Confusion, LabelReport, PoolEntry, Suspect, Takeover

LISTED = 20
SUSPECT_BELOW = 0.02
"""The probability of an image's own label."""
SUSPECT_RIVAL = 0.8
TAKEOVER_SHARE = 0.33
FEW_JUDGED = 20
TOO_ALIKE = 0.5
"""A label's distance to its own images, over its distance to them from the next label."""


def assess(
    bank: EmbeddingBank, pool: Pool, checked: OutOfFold, sample: Tensor, old_labels: Collection[str]
) -> Assessment:
    """The figures come from the `sample` of the `checked` images, and the suspects from all."""
    oof, count = checked[sample], len(checked.labels)
    images = bank.numbered_labels[1].bincount().tolist()
    judged = oof.truth[oof.unseen].bincount(minlength=count).tolist()
    accuracies = _mean_by_label(oof.predicted == oof.truth, oof.truth, oof.unseen, count)
    confidences = _mean_by_label(oof.truth_probability, oof.truth, oof.evaluable, count)
    labels = [
        LabelReport(label=label, images=held, judged=n, accuracy=accuracy, confidence=confidence)
        for label, held, n, accuracy, confidence in zip(
            oof.labels, images, judged, accuracies, confidences, strict=True
        )
    ]
    rated = [(x.accuracy, x.judged) for x in labels if x.accuracy is not None]
    # Half an image on either side, so that 5 of 5 does not pass for certainty.
    variance = sum((p := (a * n + 0.5) / (n + 1)) * (1 - p) / n for a, n in rated)
    sizes = Counter(bank.entries.tolist())
    return Assessment(
        accuracy=round(fmean(a for a, _ in rated), 4) if rated else None,
        margin=round(2 * math.sqrt(variance) / len(rated), 4) if rated else None,
        labels=labels,
        confusions=[
            Confusion(label=label, taken_for=predicted, images=n)
            for (label, predicted), n in _mistakes(oof, oof.unseen).most_common(LISTED)
        ],
        suspects=_suspects(checked),
        takeovers=_takeovers(oof, old_labels),
        caveats=_caveats(labels, oof),
        pool=[
            PoolEntry(id=e.id, has_prompt=e.prompt is not None, images=sizes[e.id], labels=e.labels)
            for e in pool.entries
        ],
    )


def with_changes(assessment: Assessment, parent: Assessment | None) -> Assessment:
    """Fills in each accuracy's change from the parent."""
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


def _mistakes(oof: OutOfFold, mask: Tensor) -> Counter[tuple[str, str]]:
    wrong = mask & (oof.predicted != oof.truth)
    pairs = zip(oof.truth[wrong].tolist(), oof.predicted[wrong].tolist(), strict=True)
    return Counter((oof.labels[truth], oof.labels[predicted]) for truth, predicted in pairs)


def _suspects(oof: OutOfFold) -> list[Suspect]:
    doubted = (oof.truth_probability < SUSPECT_BELOW) & (oof.predicted_probability > SUSPECT_RIVAL)
    rows = (doubted & oof.evaluable).nonzero()[:, 0]
    return [
        Suspect(
            name=(example := oof.examples[row]).name,
            sha256=example.sha256,
            label=example.label,
            looks_like=oof.labels[oof.predicted[row]],
            confidence=round(float(oof.predicted_probability[row]), 4),
        )
        for row in rows[oof.truth_probability[rows].argsort()][:LISTED].tolist()
    ]


def _takeovers(oof: OutOfFold, old_labels: Collection[str]) -> list[Takeover]:
    mistakes = _mistakes(oof, oof.evaluable)
    sizes = Counter(oof.labels[label] for label in oof.truth[oof.evaluable].tolist())
    found = []
    for (old, new), taken in mistakes.most_common():
        if old in old_labels and new not in old_labels and taken >= 2:
            share = (taken / sizes[old] + mistakes[new, old] / max(sizes[new], 1)) / 2
            if share >= TAKEOVER_SHARE:
                found.append(Takeover(new_label=new, old_label=old, share=round(share, 4)))
    return found


def _caveats(labels: Sequence[LabelReport], oof: OutOfFold) -> list[str]:
    caveats = []
    own, other = (
        _mean_by_label(1 - cosine, oof.truth, oof.evaluable, len(labels))
        for cosine in (oof.own_cosine, oof.other_cosine)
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
            f"Fewer than {FEW_JUDGED} images each were held out of {some(few)}, so the "
            "accuracy of each, and of a small set of them, may be many points off."
        )
    return caveats

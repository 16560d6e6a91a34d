"""From out-of-fold predictions to the figures of a version's report."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.comparison import Comparison
from coen.evaluation.cross_validation import OutOfFold
from coen.evaluation.estimates import Estimate, estimate
from coen.heads.pool import Pool
from coen.wording import count, some
from coen_schema.report import Assessment, Confusion, LabelReport, PoolEntry, Suspect, Takeover

LISTED = 20
SUSPECT_BELOW = 0.02
"""The probability of an image's own label."""
SUSPECT_RIVAL = 0.8
LINEAR_SHORTFALL = 0.1
"""Where a label's linear head is this much worse than all its heads, its doubts mean little."""
TAKEOVER_SHARE = 0.33
FEW_JUDGED = 20
FOLD_PESSIMISM = 0.1
"""Of the errors. A fold's heads have a fifth fewer images than those that are served."""
ALIKE_ERROR, ALIKE_CHANGE_ERROR = 0.2, 0.1
"""How far off the accuracy, and its change, can be for a label whose photos are of a few scenes."""


def assess(
    bank: EmbeddingBank,
    pool: Pool,
    checked: OutOfFold,
    sample: Tensor,
    comparison: Comparison | None,
    alike: Collection[str],
) -> Assessment:
    """The figures come from the `sample` of the `checked` images, and the suspects from all."""
    oof = checked[sample]
    accuracy = estimate(oof.predicted == oof.truth, oof, oof.unseen)
    change = _change(comparison) or Estimate([None] * len(oof.labels), None, None)
    columns = zip(
        bank.numbered_labels[1].bincount().tolist(),
        oof.truth[oof.unseen].bincount(minlength=len(oof.labels)).tolist(),
        accuracy.by_label,
        change.by_label,
        estimate(oof.truth_probability, oof, oof.all_heads).by_label,
        strict=True,
    )
    labels = [
        LabelReport(
            label=label,
            images=n,
            judged=j,
            accuracy=a,
            change=d,
            confidence=c,
            alike=label in alike,
        )
        for label, (n, j, a, d, c) in zip(oof.labels, columns, strict=True)
    ]
    alike_share = _share([x.alike for x in labels if x.accuracy is not None])
    changed_share = _share([x.alike for x in labels if x.change is not None])
    bias = ALIKE_ERROR * alike_share + FOLD_PESSIMISM * (1 - (accuracy.mean or 0))
    is_told, sizes = alike_share <= 0.5, Counter(bank.entries.tolist())
    return Assessment(
        accuracy=accuracy.mean if is_told else None,
        margin=_widened(accuracy.margin, bias) if is_told else None,
        unjudged_labels=sum(x.accuracy is None for x in labels),
        change=change.mean,
        change_margin=_widened(change.margin, ALIKE_CHANGE_ERROR * changed_share),
        labels=labels,
        confusions=[
            Confusion(label=label, taken_for=predicted, images=n)
            for (label, predicted), n in _mistakes(oof, oof.unseen).most_common(LISTED)
        ],
        suspects=_suspects(checked),
        takeovers=_takeovers(oof, comparison.before.labels if comparison else ()),
        caveats=_caveats(labels, is_told),
        pool=[
            PoolEntry(
                id=e.id,
                has_prompt=e.prompt is not None,
                images=sizes[e.id],
                labels=e.labels,
                leaves_early=round(_share(oof.left_early[oof.entries == e.id].tolist()), 4),
            )
            for e in pool.entries
        ],
    )


def without_changes(assessment: Assessment) -> Assessment:
    """For an imported version, whose changes were from a parent elsewhere."""
    labels = [x.model_copy(update={"change": None}) for x in assessment.labels]
    return assessment.model_copy(update={"labels": labels, "change": None, "change_margin": None})


def _change(comparison: Comparison | None) -> Estimate | None:
    """On the labels that both versions have, and the images that neither's prompts trained on."""
    if comparison is None:
        return None
    before, after = comparison.before, comparison.after
    # An image of an old label is fair even where the parent had no other image of that label.
    is_fair = (before.unseen | ~comparison.was_held) & after.unseen & comparison.is_old_label
    return estimate(comparison.right_after.int() - comparison.right_before.int(), after, is_fair)


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / max(len(flags), 1)


def _widened(margin: float | None, more: float) -> float | None:
    return None if margin is None else round(margin + more, 4)


def _mistakes(oof: OutOfFold, mask: Tensor) -> Counter[tuple[str, str]]:
    wrong = mask & (oof.predicted != oof.truth)
    pairs = zip(oof.truth[wrong].tolist(), oof.predicted[wrong].tolist(), strict=True)
    return Counter((oof.labels[truth], oof.labels[predicted]) for truth, predicted in pairs)


def _suspects(oof: OutOfFold) -> list[Suspect]:
    own, right = oof.truth_probability, oof.predicted == oof.truth
    linear, served = (
        torch.tensor([x or 0 for x in estimate(right, oof, oof.evaluable & mask).by_label])
        for mask in (~oof.all_heads, oof.all_heads)
    )
    is_sound = oof.all_heads | (oof.evaluable & (served - linear < LINEAR_SHORTFALL)[oof.truth])
    doubted = is_sound & (own < SUSPECT_BELOW) & (oof.predicted_probability > SUSPECT_RIVAL)
    rows = doubted.nonzero()[:, 0]
    return [
        Suspect(
            name=(example := oof.examples[row]).name,
            sha256=example.sha256,
            label=example.label,
            looks_like=oof.labels[oof.predicted[row]],
            confidence=round(float(oof.predicted_probability[row]), 4),
        )
        for row in rows[own[rows].argsort()][:LISTED].tolist()
    ]


def _takeovers(oof: OutOfFold, old_labels: Collection[str]) -> list[Takeover]:
    mistakes, old_labels = _mistakes(oof, oof.all_heads), set(old_labels)
    sizes = Counter(oof.labels[label] for label in oof.truth[oof.all_heads].tolist())
    found = []
    for (old, new), taken in mistakes.most_common():
        if old in old_labels and new not in old_labels and taken >= 2:
            share = (taken / sizes[old] + mistakes[new, old] / max(sizes[new], 1)) / 2
            if share >= TAKEOVER_SHARE:
                found.append(Takeover(new_label=new, old_label=old, share=round(share, 4)))
    return found


def _caveats(labels: Sequence[LabelReport], is_told: bool) -> list[str]:
    caveats = []
    if unjudged := [x.label for x in labels if x.accuracy is None]:
        caveats.append(
            f"{len(unjudged):,} of {count(len(labels), 'label')} could not be judged, for lack of "
            f"different photos: {some(unjudged)}. Expect them to do worse than the rest."
        )
    if alike := [x.label for x in labels if x.alike]:
        result = "the margin is wider" if is_told else "no overall accuracy is given"
        caveats.append(
            f"The photos of {some(alike)} seem to come from a few scenes. Testing them on each "
            f"other would flatter the model, so {result}. A test set of other scenes tells more."
        )
    if few := [x.label for x in labels if 0 < x.judged < FEW_JUDGED]:
        caveats.append(
            f"Fewer than {FEW_JUDGED} images each were held out of {some(few)}, so the "
            "accuracy of each may be many points off."
        )
    return caveats

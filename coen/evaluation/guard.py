"""The one decision on whether a version may go live unwatched."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from coen.data.labels import near_match
from coen.evaluation.comparison import Comparison
from coen.evaluation.cross_validation import NO_LABEL, OutOfFold
from coen.heads.familiarity import is_familiar
from coen.wording import count, some
from coen_schema.report import TestScore

LABEL_DROP = 0.2
"""Of the mean probability that a damaged label's old images give it."""
ACCURACY_DROP = 0.1
"""A damaged or taken label also loses this. Else only the temperature may have changed."""
IMAGES_LOST = 2
"""Images' worth that the damaged labels must lose together: one odd image trips nothing."""
TAKEN_SHARE = 0.25
"""Of an old label's probability, taken by a new label that cannot be told from it."""
MIN_SEPARATION = 0.7
"""The AUROC between two labels' images, clearly below which they cannot be told apart."""
MOSTLY_LOST, MOSTLY_LOST_IMAGES = 0.6, 6
"""Losing that much accuracy to new labels is too much, whatever they are."""
SURE, SURE_SHARE, SURE_IMAGES, SURE_LABELS = 0.9, 0.7, 5, 0.3
"""The parent knows a new label if it is `SURE` of that share of its images, as one old label."""


@dataclass(frozen=True)
class Evidence:
    """What the guard judges. Only a task has the first four: an edit says what is to change."""

    comparison: Comparison | None = None
    old_sizes: Mapping[str, int] = field(default_factory=dict)
    """The parent's images of each label, less the labels that the task replaces."""
    alike: Collection[str] = ()
    """The parent's labels whose photos are of a few scenes."""
    moved: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Images that the task gave another label, by their old and new one."""
    test: TestScore | None = None
    max_drop: float = 1


def reason_to_hold(evidence: Evidence) -> str | None:
    """Returns a message that names the labels, or None if the version may go live."""
    reasons = [*_moved(evidence.moved, evidence.old_sizes)]
    if (comparison := evidence.comparison) is not None:
        reasons += _damaged(comparison, evidence.old_sizes)
        reasons += _taken(comparison, evidence.old_sizes)
        reasons += _known(comparison, evidence.alike)
        reasons += _misspelt(comparison)
    if (test := evidence.test) and test.change is not None and -test.change > evidence.max_drop:
        fallen = sorted(
            (x for x in test.labels if (x.change or 0) < 0), key=lambda x: x.change or 0
        )
        reasons.append(
            f"On the test set it falls by {-100 * test.change:.1f} points, and `max_drop` allows "
            f"{100 * evidence.max_drop:g}. It falls for {some([repr(x.label) for x in fallen])}."
        )
    return " ".join(reasons) or None


def _moved(moved: Counter[tuple[str, str]], sizes: Mapping[str, int]) -> Iterator[str]:
    lost: Counter[str] = Counter()
    for (old, _), images in moved.items():
        lost[old] += images
    if emptied := [
        f"{images:,} of the {count(sizes[old], 'image')} of {old!r} to {new!r}"
        for (old, new), images in moved.most_common()
        if old in sizes and 2 * lost[old] > sizes[old]
    ]:
        yield f"It moves {some(emptied)}. If that is meant, `coen rename` or `coen merge` says so."


def _old_images(comparison: Comparison, sizes: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    """Yields each old label, and the rows of its earlier images that both versions can judge."""
    before, after = comparison.before, comparison.after
    rows = (comparison.was_held & before.all_heads & after.all_heads).nonzero()[:, 0]
    truth, order = after.truth[rows].sort(stable=True)
    labels, counts = truth.unique_consecutive(return_counts=True)
    for label, own in zip(labels.tolist(), rows[order].split(counts.tolist()), strict=False):
        if after.labels[label] in sizes:
            yield after.labels[label], own


def _damaged(comparison: Comparison, sizes: Mapping[str, int]) -> Iterator[str]:
    """Judges among the old labels alone, which wrong labels on new images mix up."""
    after, kept = comparison.after, comparison.successors[comparison.successors != NO_LABEL]
    if not len(kept):
        return
    was = comparison.before.truth_probability
    now = after.truth_probability / after.probabilities[:, kept].sum(1).clamp(min=1e-30)
    is_right = kept[after.probabilities[:, kept].argmax(1)] == after.truth
    loss, damaged, lost = comparison.right_before.float() - is_right.float(), [], 0.0
    for label, rows in _old_images(comparison, sizes):
        first, second = float(was[rows].mean()), float(now[rows].mean())
        if (
            first - second >= max(LABEL_DROP, 1 / sizes[label])
            and loss[rows].mean() >= ACCURACY_DROP
        ):
            damaged.append(f"{label!r} from {first:.0%} to {second:.0%}")
            lost += (first - second) * sizes[label]
    if lost >= IMAGES_LOST:
        yield (
            "It damages old labels: on their earlier images, confidence falls for "
            f"{some(damaged)}. Check the task for swapped or wrong labels."
        )


def _taken(comparison: Comparison, sizes: Mapping[str, int]) -> Iterator[str]:
    """A new label may rightly win some old images, if it can be told from their label."""
    after, found = comparison.after, []
    new = after.truth[~comparison.is_old_label].unique()
    loss = comparison.right_before.float() - comparison.right_after.float()
    for label, rows in _old_images(comparison, sizes) if len(new) else ():
        if (lost := float(loss[rows].mean())) < ACCURACY_DROP:
            continue
        old, means = after.truth[rows[0]], after.probabilities[rows].mean(0)
        taker = new[means[new].argmax()]
        share = float(means[taker] / (means[taker] + means[old]).clamp(min=1e-30))
        is_mostly_lost = lost >= MOSTLY_LOST and lost * len(rows) >= MOSTLY_LOST_IMAGES
        if share >= TAKEN_SHARE and (is_mostly_lost or _is_inseparable(after, rows, taker)):
            found.append(f"{after.labels[taker]!r} takes {share:.0%} of {label!r}")
    if found:
        yield (
            f"New labels take old labels' images: {some(found)}. If they are the same things, "
            "teach the images under the old names."
        )


def _is_inseparable(after: OutOfFold, rows: Tensor, other: Tensor) -> bool:
    """Whether the label of `rows` and `other` get the same odds on each other's images."""
    odds = after.probabilities[:, [after.truth[rows[0]], other]].clamp(min=1e-30).log().diff()[:, 0]
    if not len(theirs := odds[(after.truth == other) & after.all_heads]):
        return False
    standard_error = 0.25 * (1 / len(rows) + 1 / len(theirs)) ** 0.5
    return bool((theirs[:, None] > odds[rows]).float().mean() < MIN_SEPARATION - standard_error)


def _new_labels(comparison: Comparison) -> Iterator[tuple[int, Tensor, int]]:
    """Yields each new label, a mask of its images, and the parent's usual answer for them."""
    for index in comparison.after.truth[~comparison.is_old_label].unique().tolist():
        own = comparison.after.truth == index
        yield index, own, int(comparison.before.predicted[own].mode().values)


def _known(comparison: Comparison, alike: Collection[str]) -> Iterator[str]:
    """Finds old labels' things in new scenes. They take no old image, but will take new ones."""
    before, after, found, judged = comparison.before, comparison.after, [], 0
    is_taught = comparison.was_held & before.evaluable
    for index, own, usual in _new_labels(comparison):
        judged += int(own.sum() >= SURE_IMAGES)
        entries = before.entries[is_taught & (before.truth == usual)]
        if own.sum() >= SURE_IMAGES and before.labels[usual] in alike and len(entries):
            peers = before.familiarity[is_taught & torch.isin(before.entries, entries)]
            is_known = (before.probabilities[:, usual] > SURE) & is_familiar(
                before.familiarity, peers
            )
            if is_known[own].float().mean() >= SURE_SHARE:
                found.append(f"{after.labels[index]!r} as {before.labels[usual]!r}")
    if found and len(found) >= SURE_LABELS * judged:
        yield (
            "New labels would take old labels' photos: the live version is sure that it knows "
            f"{some(found)}. If they are the same things, teach the images under the old names."
        )


def _misspelt(comparison: Comparison) -> Iterator[str]:
    """Finds a new label that is spelt nearly like an old one, and whose images look like its."""
    before, after, found = comparison.before, comparison.after, []
    for index, own, usual in _new_labels(comparison):
        new, old = after.labels[index], before.labels[usual]
        if (before.predicted[own] == usual).float().mean() > 0.5 and near_match(new, [old]):
            right = after.predicted[own & after.evaluable] == index
            if not len(right) or right.float().mean() < MIN_SEPARATION:
                found.append(f"{new!r} of {old!r}")
    if found:
        yield f"New labels look like misspellings: {some(found)}."

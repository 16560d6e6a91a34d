"""The one decision on whether a version may go live unwatched."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from coen.data.labels import near_match
from coen.evaluation.comparison import Comparison
from coen.evaluation.cross_validation import NO_LABEL
from coen.wording import count, some
from coen_schema.report import TestScore

LABEL_DROP = 0.12
"""A label is damaged when the mean probability that its old images give it falls by this much."""
LABEL_IMAGES_LOST = 1.5
IMAGES_LOST = 3
"""Images' worth that each damaged label, and all, must lose: one odd image trips nothing."""
TAKEN_SHARE = 0.2
"""Of an old label's probability, taken by a new label that cannot be told from it."""
MIN_SEPARATION = 0.7
"""The AUROC between two labels' images, below which they cannot be told apart."""
MOSTLY_TAKEN = 0.6
"""Of an old label's probability. Losing that much to new labels is too much, whatever they are."""


@dataclass(frozen=True)
class Evidence:
    """What the guard judges. Only a task has the first three: an edit says what is to change."""

    comparison: Comparison | None = None
    old_sizes: Mapping[str, int] = field(default_factory=dict)
    """The parent's images of each label, less the labels that the task replaces."""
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
    was = comparison.before.truth_probability
    now = after.truth_probability / after.probabilities[:, kept].sum(1).clamp(min=1e-30)
    damaged, lost = [], 0.0
    for label, rows in _old_images(comparison, sizes):
        first, second = float(was[rows].mean()), float(now[rows].mean())
        if first - second >= max(LABEL_DROP, LABEL_IMAGES_LOST / sizes[label]):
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
    for label, rows in _old_images(comparison, sizes) if len(new) else ():
        old, probabilities = after.truth[rows[0]], after.probabilities[rows].mean(0)
        shares = probabilities[new] / (probabilities[old] + probabilities[new].sum()).clamp(1e-30)
        taken, taker = float(shares.sum()), new[shares.argmax()]
        if taken < TAKEN_SHARE or taken * len(rows) < LABEL_IMAGES_LOST:
            continue
        odds = after.probabilities[:, [old, taker]].clamp(min=1e-30).log().diff()[:, 0]
        theirs = odds[(after.truth == taker) & after.all_heads]
        is_same = len(theirs) and (theirs[:, None] > odds[rows]).float().mean() < MIN_SEPARATION
        if taken >= MOSTLY_TAKEN or (is_same and shares.max() >= TAKEN_SHARE):
            found.append(f"{after.labels[taker]!r} takes {shares.max():.0%} of {label!r}")
    if found:
        yield (
            f"New labels take old labels' images: {some(found)}. If they are the same things, "
            "teach the images under the old names."
        )


def _misspelt(comparison: Comparison) -> Iterator[str]:
    """Finds a new label that is spelt nearly like an old one, and whose images look like its."""
    before, after, found = comparison.before, comparison.after, []
    for index in after.truth[~comparison.is_old_label].unique().tolist():
        usual = int(torch.mode(guesses := before.predicted[after.truth == index]).values)
        new, old = after.labels[index], before.labels[usual]
        if (guesses == usual).float().mean() > 0.5 and near_match(new, [old]):
            own = after.predicted[(after.truth == index) & after.evaluable]
            if not len(own) or (own == index).float().mean() < MIN_SEPARATION:
                found.append(f"{new!r} of {old!r}")
    if found:
        yield f"New labels look like misspellings: {some(found)}."

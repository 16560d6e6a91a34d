"""The check that keeps a version from going live when it damages the old labels."""

from collections.abc import Mapping
from typing import NamedTuple

from coen.embeddings.bank import EmbeddingBank, rows_by
from coen.embeddings.holdout import stable_sample
from coen.evaluation.cross_validation import confidence_among
from coen.heads.fitting import PoolFit
from coen.wording import some

LABEL_DROP = 0.12
"""A label is damaged when the mean probability that its old images give it falls by this much."""
LABEL_IMAGES_LOST = 1.5
IMAGES_LOST = 3
"""Images' worth that each damaged label, and all, must lose: one odd image trips nothing."""
SAMPLE_SIZE = 3000


class ConfidenceChange(NamedTuple):
    """Of an old label, on the same old images before and after."""

    images: int
    before: float
    after: float


def confidence_changes(
    old_fit: PoolFit, old: EmbeddingBank, new_fit: PoolFit, new: EmbeddingBank
) -> dict[str, ConfidenceChange]:
    """New labels take no part: they may rightly win old images."""
    examples, pool = old[stable_sample(old, SAMPLE_SIZE)].examples, old_fit.whole.pool
    before = confidence_among(old_fit, old, examples, pool.label_index)
    after = confidence_among(new_fit, new, examples, pool.label_index)
    changes, judged = {}, ~(before + after).isnan()
    for label, rows in sorted(rows_by([example.label for example in examples]).items()):
        if len(rows := rows[judged[rows]]):
            images = int(old_fit.whole.counts[pool.label_index[label]])
            changes[label] = ConfidenceChange(
                images, *(float(x[rows].mean()) for x in (before, after))
            )
    return changes


def find_damage(changes: Mapping[str, ConfidenceChange]) -> str | None:
    """Returns a message that names the damaged labels, or None if the version may go live."""
    damaged, lost = [], 0.0
    for label, (images, before, after) in changes.items():
        if (drop := before - after) >= max(LABEL_DROP, LABEL_IMAGES_LOST / images):
            damaged.append(f"{label!r} from {before:.0%} to {after:.0%}")
            lost += drop * images
    if lost < IMAGES_LOST:
        return None
    return (
        f"It damages old labels: on their earlier images, confidence falls for {some(damaged)}. "
        "Check the task for swapped or wrong labels."
    )

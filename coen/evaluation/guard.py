"""The check that keeps a version from going live when it damages the old labels."""

from collections.abc import Mapping

from coen.wording import some
from coen_schema.report import Assessment

LABEL_DROP = 0.12
"""A label is damaged when the mean probability that its old images give it falls by this much."""
LABEL_IMAGES_LOST = 1.5
IMAGES_LOST = 3
"""Images' worth that each damaged label, and all, must lose: one odd image trips nothing."""


def find_damage(parent: Assessment, old_confidence: Mapping[str, float]) -> str | None:
    """Returns a message that names the damaged labels, or None if the version may go live.

    New labels take no part: they may rightly win old images.
    """
    damaged, lost = [], 0.0
    for old in parent.labels:
        now = old_confidence.get(old.label)
        if now is None or old.confidence is None:
            continue
        if (drop := old.confidence - now) >= max(LABEL_DROP, LABEL_IMAGES_LOST / old.images):
            damaged.append(f"{old.label!r} from {old.confidence:.0%} to {now:.0%}")
            lost += drop * old.images
    if lost < IMAGES_LOST:
        return None
    return (
        f"It damages old labels: on their earlier images, confidence falls for {some(damaged)}. "
        "Check the task for swapped or wrong labels."
    )

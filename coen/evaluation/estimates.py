"""Means over labels, with their margins."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from coen.evaluation.cross_validation import OutOfFold


class Estimate(NamedTuple):
    by_label: list[float | None]
    mean: float | None
    margin: float | None
    """Two standard errors."""


def estimate(values: Tensor, images: OutOfFold, mask: Tensor) -> Estimate:
    """Averages the masked images' values, each from −1 to 1, by label and then over labels."""
    labels, values, count = images.truth[mask], values[mask].double(), len(images.labels)
    sizes = labels.bincount(minlength=count)
    means, squares = (labels.bincount(x, count) / sizes for x in (values, values**2))
    by_label = [None if math.isnan(mean) else round(mean, 4) for mean in means.tolist()]
    if not len(labels):
        return Estimate(by_label, None, None)
    # Near-duplicates count once.
    groups = (images.groups[mask] * count + labels).unique().remainder(count).bincount(None, count)
    judged = sizes > 0
    variance = ((squares - means**2) / (groups - 1).clamp(min=1))[judged].sum() / judged.sum() ** 2
    # As if one more image had gone the other way, so that 5 of 5 does not pass for certainty.
    variance += 1 / groups.sum() ** 2 + (0.25 * (groups == 1)).sum() / judged.sum() ** 2
    mean, margin = float(means[judged].mean()), 2 * float(torch.sqrt(variance))
    return Estimate(by_label, round(mean, 4), round(min(margin, 1), 4))

"""Means over labels, with their margins."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

from coen.evaluation.cross_validation import OutOfFold

MIN_TASK_IMAGES = 10
CERTAINTY = 0.95


class Estimate(NamedTuple):
    by_label: list[float | None]
    mean: float | None
    margin: float | None


def estimate(values: Tensor, images: OutOfFold, mask: Tensor) -> Estimate:
    """Averages the masked images' values, each from −1 to 1, by label and then over labels.

    The margin is two standard errors, and as much more as a task's images differ from the rest.
    Tasks are no random samples: one may hold just the photos that the model was unsure of.
    """
    labels, values, count = images.truth[mask], values[mask].double(), len(images.labels)
    if not len(labels):
        return Estimate([None] * count, None, None)
    numbers: dict[str, int] = {}
    every_task = np.array([numbers.setdefault(x.task, len(numbers)) for x in images.examples])
    tasks = torch.from_numpy(every_task)[mask]
    # A task that trained a prompt has few images left to judge, and each stands for several.
    weights = torch.from_numpy(np.bincount(every_task))[tasks].double() / tasks.bincount()[tasks]
    weights /= labels.bincount(weights)[labels]
    sizes = labels.bincount(minlength=count)
    means = labels.bincount(weights * values, count).where(judged := sizes > 0, torch.nan)
    residuals = values - means[labels]

    # Near-duplicates count once.
    groups = (images.groups[mask] * count + labels).unique().remainder(count).bincount(None, count)
    variances = labels.bincount((weights * residuals) ** 2, count) * sizes / (groups - 1).clamp(1)
    variance = variances.where(groups > 1, 0.25)[judged].sum() / judged.sum() ** 2
    # As if one more image had gone the other way, so that 5 of 5 does not pass for certainty.
    margin = 2 * math.sqrt(variance + 1 / groups.sum() ** 2) + _task_gap(residuals, tasks)
    return Estimate(
        [None if math.isnan(mean) else round(mean, 4) for mean in means.tolist()],
        round(float(means[judged].mean()), 4),
        round(min(margin, 1), 4),
    )


def upper_bound(rate: Tensor, images: Tensor) -> Tensor:
    """Clopper and Pearson's, with `CERTAINTY`. `images` may be an effective number."""
    events = (rate * images).numpy()
    return torch.from_numpy(betaincinv(events + 1, images.numpy() - events, CERTAINTY))


def _task_gap(residuals: Tensor, tasks: Tensor) -> float:
    """How far a task's images lie from their labels' means, beyond one standard error."""
    sizes = tasks.bincount()
    means, squares = (tasks.bincount(x) / sizes.clamp(1) for x in (residuals, residuals**2))
    errors = ((squares - means**2).clamp(min=0) / sizes.clamp(1)).sqrt()
    return float((means.abs() - errors).where(sizes >= MIN_TASK_IMAGES, 0).clamp(min=0).max())

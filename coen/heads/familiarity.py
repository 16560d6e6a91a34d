"""How like the taught images a query is, which decides `unknown`."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen.heads.pool import Pool, RouterOutput

RIVAL_SHARE = 0.4
"""Of the next label's score, taken off: an untaught class is about as like several taught ones."""
FALSE_ALARMS = 0.06
MAX_MEDIAN_SHARE = 0.55
"""Bounds the threshold. Photos of one scene are more alike than new ones will be to them."""
MIN_IMAGES = 5
MIN_ENTRY_IMAGES = 20
"""An entry with fewer held-out images takes the threshold of the whole model."""
UNKNOWN_BELOW = 0.5


@dataclass(frozen=True)
class Familiarity:
    prototypes: Tensor
    """Each label's mean query, at unit length: `[labels, width]`."""
    scales: Tensor | None
    """For each class of the router. A version of format 1 has none, and goes by cosine alone."""
    unknown_below: float = -1

    def cosines(self, queries: Tensor) -> Tensor:
        return l2_normalize(queries, self.prototypes.dtype) @ self.prototypes.T

    def scores(self, pool: Pool, routed: RouterOutput, cosines: Tensor) -> Tensor:
        """Returns r / (1 + r), where r = (best score − rival's share) · scale · √cosine.

        The router's scores tell near classes apart, and the cosine catches other domains.
        """
        nearest = cosines.amax(1)
        if self.scales is None:
            return nearest
        best, classes = routed.scores.max(1)
        is_rival = pool.pair_labels != pool.pair_labels[classes, None]
        lead = best - RIVAL_SHARE * routed.scores.where(is_rival, 0).amax(1).clamp(min=0)
        ratio = lead.clamp(min=0) * self.scales[classes] * nearest.clamp(min=0).sqrt()
        return ratio / (1 + ratio)

    def calibrated(
        self, pool: Pool, held_out: Tensor, entries: Tensor, left_early: Tensor
    ) -> Familiarity:
        """Puts each entry's threshold at `UNKNOWN_BELOW`, given its held-out images' scores."""
        if self.scales is None or len(held_out) < MIN_IMAGES:
            return self
        thresholds = []
        for entry in pool.entries:
            own = entries == entry.id
            own |= own.sum() < MIN_ENTRY_IMAGES
            # Images that leave early raise no false alarm, so the rest can be judged more strictly.
            scores = held_out[own].clamp(min=left_early[own] * held_out[own].median())
            thresholds += [_threshold(scores)] * len(entry.labels)
        scales = self.scales / torch.tensor(thresholds)
        return replace(self, scales=scales, unknown_below=UNKNOWN_BELOW)


def is_familiar(scores: Tensor, held_out: Tensor) -> Tensor:
    """Judges scores that are not yet calibrated, by those of held-out taught images."""
    return scores >= unknown_at(held_out)


def unknown_at(held_out: Tensor) -> float:
    """Returns the score, not yet calibrated, below which an image is `unknown`."""
    return (ratio := _threshold(held_out)) / (1 + ratio)


def _threshold(held_out: Tensor) -> float:
    ratios = held_out / (1 - held_out)
    return max(float(min(ratios.quantile(FALSE_ALARMS), MAX_MEDIAN_SHARE * ratios.median())), 1e-3)

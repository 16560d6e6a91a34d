"""How much an image's label is worth: the model is unsure of it, and it is unlike the others."""

import torch
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen_schema.review import ReviewItem

UNKNOWN_DOUBT = 0.5
"""The least doubt of an `unknown` image, however sure of its label the model is."""
APART = 0.3
"""One minus the cosine, from which two images count as wholly unlike."""
_ROWS_AT_ONCE = 1024


def doubt(item: ReviewItem) -> float:
    """One minus the lead of the likeliest label over the next."""
    lead = item.top[0].confidence - sum(score.confidence for score in item.top[1:2])
    return max(1 - lead, UNKNOWN_DOUBT * item.unknown, 1e-6)


def usefulness(doubts: Tensor, queries: Tensor) -> Tensor:
    """Each image's doubt, less the nearer it lies to one that is more doubted."""
    order = doubts.argsort(descending=True, stable=True)
    x, nearest = l2_normalize(queries[order]), torch.empty(len(order))
    for rows in torch.arange(len(order)).split(_ROWS_AT_ONCE) if len(order) else ():
        earlier = torch.arange(int(rows[-1]) + 1)
        cosines = (x[rows] @ x[: len(earlier)].T).where(earlier < rows[:, None], -1)
        nearest[order[rows]] = cosines.amax(1)
    return doubts * ((1 - nearest) / APART).clamp(0, 1)

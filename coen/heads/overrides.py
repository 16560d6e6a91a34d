"""Overrides, which give a corrected image its label whatever the heads say."""

from dataclasses import dataclass

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.vectors import l2_normalize

WEIGHT = 0.95
RADIUS = (0.0025, 0.03)
"""Squared distances between queries: what bf16 moves an image by at most, and what int8 does."""
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Overrides:
    queries: Tensor
    """Of corrected images, at unit length: `[overrides, width]`, fp64 like the heads."""
    labels: Tensor
    radii: Tensor
    """How near a query must be to count as the corrected image, encoded in any precision."""

    @staticmethod
    def of(bank: EmbeddingBank) -> Overrides:
        # The latest first, since the first of two equal overrides wins.
        corrected, (_, targets) = bank.overridden.nonzero()[:, 0].flip(0), bank.numbered_labels
        queries, labels = l2_normalize(bank[corrected].queries), targets[corrected]
        # An override reaches at most halfway to an image of another label.
        rivals = torch.full((len(corrected),), -1.0)
        for rows in torch.arange(len(bank)).split(_ROWS_AT_ONCE) if len(corrected) else ():
            cosines = queries @ l2_normalize(bank.embeddings[rows].gather("queries")).T
            rivals = rivals.maximum(cosines.where(labels[:, None] != targets[rows], -1).amax(1))
        return Overrides(queries.double(), labels, ((2 - 2 * rivals) / 4).clamp(*RADIUS))

    def apply(
        self, queries: Tensor, probabilities: Tensor, familiarity: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the answers, changed for the queries that are corrected images."""
        if not len(self.queries):
            return probabilities, familiarity
        cosines, nearest = (l2_normalize(queries, self.queries.dtype) @ self.queries.T).max(1)
        same = 2 - 2 * cosines <= self.radii[nearest]
        is_given = self.labels[nearest, None] == torch.arange(probabilities.shape[1])
        corrected = (1 - WEIGHT) * probabilities + WEIGHT * is_given.to(probabilities.dtype)
        return corrected.where(same[:, None], probabilities), familiarity.masked_fill(same, 1)

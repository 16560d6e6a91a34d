"""Kernel ridge regression on an image's nearest kept embeddings, fitted as the image is answered.

Nothing is fitted beforehand, so it adds nothing to the cost of an edit.
"""

import hashlib
import threading
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property

import torch
import torch.nn.functional as F
from cachetools import LRUCache, cached
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank, rows_by
from coen.embeddings.vectors import l2_normalize

CANDIDATES = 3
MIN_PROBABILITY = 0.01
"""Of a candidate. An image with fewer than two keeps its answer, and costs nothing."""
MAX_IMAGES = 500
"""Of each candidate, among which the neighbours are sought."""
NEIGHBOURS = 128
PENALTY = 0.1
LOGIT_WEIGHT, SCORE_WEIGHT = 0.8, 2.4
"""Of the earlier heads' logit and of the ridge score, in the new logit."""
CACHED_SCORES = 50_000


def regression(x: Tensor, neighbours: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Returns the neighbours' penalised kernel matrix, and their kernel with `x` as a column.

    The kernel is exp(cos − 1), about the neighbours' mean.
    """
    points = torch.cat([x[..., None, :], neighbours], -2)
    points = l2_normalize(points - neighbours.mean(-2, keepdim=True))
    kernel = (points[..., 1:, :] @ points.mT).sub_(1).exp_().to(dtype)
    return kernel[..., 1:] + PENALTY * torch.eye(kernel.shape[-2], dtype=dtype), kernel[..., :1]


def logits(probabilities: Tensor, scores: Tensor) -> Tensor:
    return LOGIT_WEIGHT * probabilities.log() + SCORE_WEIGHT * scores


class LocalRidge:
    def __init__(self, bank: EmbeddingBank, labels: Collection[str]) -> None:
        """Only `labels` can be candidates. It shares the bank's vectors, and copies none."""
        self.bank, self.labels = bank, sorted(labels)

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        """Redistributes the candidates' probability. `labels` name the columns."""
        columns = torch.tensor([bisect_left(labels, label) for label in self.labels])
        likeliest, places = probabilities[:, columns].topk(min(CANDIDATES, len(columns)))
        refined, is_candidate = probabilities.clone(), likeliest >= MIN_PROBABILITY
        for image in is_candidate[:, 1].nonzero()[:, 0].tolist():
            own = columns[places[image, is_candidate[image]]]
            scores = self._scores(features[image], [labels[column] for column in own])
            before = probabilities[image, own]
            refined[image, own] = before.sum() * logits(before, scores).softmax(0).to(before.dtype)
        return refined

    def _scores(self, feature: Tensor, candidates: list[str]) -> Tensor:
        """Regresses one-hot labels."""
        rows = [self.rows[label] for label in candidates]
        each = min(map(len, rows))  # Else the largest label would supply most neighbours.
        kept = self.bank.embeddings[torch.cat([own[:each] for own in rows])].gather("features")
        kept, x = l2_normalize(kept), l2_normalize(feature)
        nearest = (kept @ x).topk(min(NEIGHBOURS, len(kept))).indices
        kernel, to_image = regression(x, kept[nearest], torch.float64)
        weights = torch.cholesky_solve(to_image, torch.linalg.cholesky(kernel))
        return weights[:, 0] @ F.one_hot(nearest // each, len(candidates)).double()

    @cached_property
    def rows(self) -> dict[str, Tensor]:
        rows = rows_by([example.label for example in self.bank.examples])
        return {label: self.bank.first_by_hash(rows[label], MAX_IMAGES) for label in self.labels}


class CachingLocalRidge(LocalRidge):
    """For cross-validation, which asks about the same images after every edit."""

    def _key(self, feature: Tensor, candidates: list[str]) -> tuple[bytes, ...]:
        own = hashlib.sha256(feature.numpy()).digest()
        return own, *(self._identities[label] for label in candidates)

    @cached(LRUCache(CACHED_SCORES), key=_key, lock=threading.Lock())
    def _scores(self, feature: Tensor, candidates: list[str]) -> Tensor:
        return super()._scores(feature, candidates)

    @cached_property
    def _identities(self) -> dict[str, bytes]:
        return {label: self.bank.embeddings[rows].identity for label, rows in self.rows.items()}

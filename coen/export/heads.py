"""The heads whose loops over images and labels must become whole-batch operators."""

from bisect import bisect_left
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from coen.embeddings.vectors import l2_normalize
from coen.heads import local_ridge
from coen.heads.pool import Entry, Pool
from coen.heads.subspaces import SubspaceHead, distances

SOLVER_STEPS = 24
_LEFT_OUT = -1e4


def traceable_pool(pool: Pool) -> Pool:
    return Pool(list(map(_entry, pool.entries)), pool.router)


def _entry(entry: Entry) -> Entry:
    if not (isinstance(entry.second_head, SubspaceHead) and entry.local_ridge):
        return entry
    subspaces, ridge = _Subspaces(entry.second_head), _LocalRidge(entry.local_ridge)
    return replace(entry, second_head=subspaces, local_ridge=ridge)


class _Subspaces(SubspaceHead):
    def __init__(self, head: SubspaceHead) -> None:
        super().__init__(head.subspaces, head.weights)
        self._vectors = torch.stack([own.vectors for own in head.subspaces.values()])

    def _distances(self, x: Tensor, places: Tensor) -> Tensor:
        return distances(x[:, None, None], self._vectors[places].float())[:, :, 0]


class _LocalRidge(local_ridge.LocalRidge):
    def __init__(self, ridge: local_ridge.LocalRidge) -> None:
        super().__init__(ridge.bank, ridge.labels)
        kept = [self.bank[self.rows[label]].features for label in self.labels]
        self._counts = torch.tensor([len(own) for own in kept])
        self._kept = pad_sequence(kept, batch_first=True)

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        columns = torch.tensor([bisect_left(labels, label) for label in self.labels])
        likeliest, places = probabilities[:, columns].topk(
            min(local_ridge.CANDIDATES, len(columns))
        )
        is_candidate = likeliest >= local_ridge.MIN_PROBABILITY
        most = self._kept.shape[1]
        each = self._counts[places].masked_fill(~is_candidate, most).amin(1, keepdim=True)
        is_usable = is_candidate[..., None] & (torch.arange(most) < each)[:, None]

        kept, x = l2_normalize(self._kept[places].flatten(1, 2)), l2_normalize(features)
        cosines = (kept @ x[..., None])[..., 0].masked_fill(~is_usable.flatten(1), _LEFT_OUT)
        nearest = cosines.topk(min(local_ridge.NEIGHBOURS, kept.shape[1])).indices
        neighbours = kept.gather(1, nearest[..., None].expand(-1, -1, kept.shape[2]))
        weights = _solve(*local_ridge.regression(x, neighbours, torch.float32))
        scores = (weights * F.one_hot(nearest // most, places.shape[1])).sum(1)

        logits = local_ridge.logits(likeliest.clamp(min=1e-30), scores)
        mass = (likeliest * is_candidate).sum(1, keepdim=True)
        shares = mass * logits.masked_fill(~is_candidate, _LEFT_OUT).softmax(1)
        return probabilities.scatter(1, columns[places], shares.where(is_candidate, likeliest))


def _solve(matrix: Tensor, targets: Tensor) -> Tensor:
    """Conjugate gradients, since ONNX has no Cholesky factorisation."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1, keepdim=True).clamp(min=1e-30)

    solution, residual, direction = torch.zeros_like(targets), targets, targets
    for _ in range(SOLVER_STEPS):
        product, before = matrix @ direction, dot(residual, residual)
        step = before / dot(direction, product)
        solution, residual = solution + step * direction, residual - step * product
        direction = residual + dot(residual, residual) / before * direction
    return solution

"""The subspace head, which tells look-alike labels apart by how each one's images vary.

A linear head gives all labels one covariance. Here each large label has principal directions of its
own. They depend on no other label, so an edit refits only the labels that it changes.
"""

import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen.store.records import Files, Record

RANK = 72
CANDIDATES = 6
"""The labels that the linear head finds likeliest share their probability anew."""
_LINEAR_ALONE = (1.0, 0, 0, 0, 0)
_SHARDS = 16
"""Files that hold an entry's subspaces. A version shares with its parent those that are equal."""


class Subspace(NamedTuple):
    vectors: Tensor
    """A label's mean, and then its principal directions: `[1 + RANK, width]`, fp16."""
    images: int
    spread: float
    """Their mean squared distance from the mean."""

    @staticmethod
    def of(features: Tensor) -> Subspace:
        x = l2_normalize(features)
        x -= (mean := x.mean(0))
        # A label has fewer images than the features have numbers, so x xᵀ is the smaller matrix.
        directions = torch.linalg.eigh(x @ x.T).eigenvectors[:, -RANK:].T @ x
        vectors = torch.cat([mean[None], l2_normalize(directions)]).half()
        return Subspace(vectors, len(x), float(x.square().sum(1).mean()))


def distances(x: Tensor, vectors: Tensor) -> Tensor:
    """Returns the rows' squared distances from a subspace's mean, whole and within the subspace."""
    offsets = x - vectors[..., :1, :]
    within = offsets @ vectors[..., 1:, :].mT
    return torch.stack([offsets.square().sum(-1), within.square().sum(-1)], -1)


class _SubspacesRecord(Record):
    labels: dict[str, tuple[int, float]]
    """Each one's images and spread."""
    weights: tuple[float, ...]


@dataclass(frozen=True)
class SubspaceHead:
    subspaces: Mapping[str, Subspace]
    weights: tuple[float, ...] = _LINEAR_ALONE
    """Of the terms that `_terms` returns."""

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        """Redistributes the candidates' probability. `labels` name the columns."""
        columns, terms = self._terms(probabilities, labels, features)
        shares = (terms @ terms.new_tensor(self.weights)).softmax(1)
        mass = probabilities.gather(1, columns).sum(1, keepdim=True)
        return probabilities.scatter(1, columns, mass * shares)

    def calibrated(
        self, probabilities: Tensor, labels: list[str], features: Tensor, targets: Tensor
    ) -> SubspaceHead:
        """Weighs the terms for the least loss on held-out images, leaning to the linear head."""
        columns, terms = self._terms(probabilities, labels, features)
        rows, truth = (columns == targets[:, None]).nonzero(as_tuple=True)
        terms = (terms - terms.mean(1, keepdim=True)).double()
        scales = terms.square().mean((0, 1)).sqrt().clamp(min=1e-3)
        terms, prior = terms[rows] / scales, scales * torch.tensor(_LINEAR_ALONE)
        # Each label counts the same, however many images it has.
        importance = len(targets) / len(self.subspaces) / targets.bincount()[targets[rows]].double()
        own = importance @ terms[torch.arange(len(rows)), truth]

        def loss_and_gradient(change: object) -> tuple[float, object]:
            logits = terms @ (prior + (step := torch.as_tensor(change)))
            loss = importance @ F.cross_entropy(logits, truth, reduction="none")
            expected = importance @ (logits.softmax(1)[..., None] * terms).sum(1)
            return float(loss + step @ step), (expected - own + 2 * step).numpy()

        best = minimize(loss_and_gradient, [0.0] * len(prior), jac=True, tol=1e-2).x
        return SubspaceHead(self.subspaces, tuple(((prior + torch.tensor(best)) / scales).tolist()))

    def _terms(
        self, probabilities: Tensor, labels: list[str], features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the candidates' columns, and their terms: `[images, candidates, 5]`.

        The terms are the linear head's logit, the squared distance to the label's mean, and the
        part of that within its subspace. Two more offset a label's few images and its spread.
        """
        subspaces = list(self.subspaces.values())
        columns = torch.tensor([bisect_left(labels, label) for label in self.subspaces])
        likeliest, places = probabilities[:, columns].topk(min(CANDIDATES, len(columns)))
        x = l2_normalize(features, probabilities.dtype)
        offsets = x.new_tensor([(own.images**-0.5, own.spread) for own in subspaces])[places]
        logits = likeliest.clamp(min=1e-30).log()[..., None]
        return columns[places], torch.cat([logits, self._distances(x, places), offsets], -1)

    def _distances(self, x: Tensor, places: Tensor) -> Tensor:
        """Of each image from the subspaces at its `places`: `[images, candidates, 2]`."""
        subspaces, found = list(self.subspaces.values()), x.new_empty(*places.shape, 2)
        for place in places.unique().tolist():
            rows, ranks = (places == place).nonzero(as_tuple=True)
            found[rows, ranks] = distances(x[rows], subspaces[place].vectors.to(x.dtype))
        return found

    def to_files(self, entry_id: int) -> dict[str, bytes]:
        labels = {label: (own.images, own.spread) for label, own in self.subspaces.items()}
        shards: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for label, own in self.subspaces.items():
            # The slash keeps a label from being the name that safetensors reserves.
            shards[_shard(entry_id, label)][f"/{label}"] = own.vectors
        record = _SubspacesRecord(labels=labels, weights=self.weights)
        files = {name: safetensors.torch.save(shard) for name, shard in shards.items()}
        return files | {f"subspaces/{entry_id}.json": record.to_bytes()}

    @staticmethod
    def from_files(files: Files, entry_id: int) -> SubspaceHead | None:
        if f"subspaces/{entry_id}.json" not in files:
            return None
        record = _SubspacesRecord.from_bytes(files[f"subspaces/{entry_id}.json"])
        vectors: dict[str, Tensor] = {}
        for name in {_shard(entry_id, label) for label in record.labels}:
            vectors |= _tensors(files[name])
        subspaces = {x: Subspace(vectors[f"/{x}"], *rest) for x, rest in record.labels.items()}
        return SubspaceHead(subspaces, record.weights)


def _shard(entry_id: int, label: str) -> str:
    return f"subspaces/{entry_id}-{zlib.crc32(label.encode()) % _SHARDS}.safetensors"


# The versions that share a file then share its memory.
_tensors = lru_cache(maxsize=4 * _SHARDS)(safetensors.torch.load)

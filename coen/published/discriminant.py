"""A head by linear discriminant analysis, from sums that are kept from task to task."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.vectors import class_means
from coen.published.state import Parameters

SHRINKAGE = 0.3
"""Of the covariance within labels, towards a multiple of the identity."""
TEMPERATURE = 4
"""Features are not Gaussian, and the plain rule is far too sure of itself."""


def refit(parameters: Parameters, rows: Tensor, features: Tensor, targets: Tensor) -> Parameters:
    """Returns the sums with a task added, and the whole head. `targets` index `rows`."""
    labels, width = parameters["weight"].shape
    counts = parameters.get("counts", torch.empty(0))
    sums = parameters.get("sums", torch.empty(0, width))
    added = labels - len(counts)
    counts = F.pad(counts, (0, added)).index_add(0, rows[targets], torch.ones(len(targets)))
    sums = F.pad(sums, (0, 0, 0, added)).index_add(0, rows[targets], features)
    residuals = features - class_means(features, targets)[targets]
    scatter = residuals.T @ residuals + parameters.get("scatter", 0)

    means = sums / counts[:, None]
    weight = torch.linalg.solve(_covariance(scatter, means, counts), means.T).T / TEMPERATURE
    bias = -(weight * means).sum(1) / 2
    return {"counts": counts, "sums": sums, "scatter": scatter, "weight": weight, "bias": bias}


def _covariance(scatter: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """Where labels have no second image, the spread between them stands in for that within."""
    identity, freedom = torch.eye(len(scatter)), counts.sum() - len(counts) + 1
    within = (scatter + means.var(0).mean().clamp(min=1e-6) * identity) / freedom
    return within.lerp(within.diagonal().mean() * identity, SHRINKAGE)

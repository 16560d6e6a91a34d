"""The closed-form head: linear discriminant analysis on L2-normalised features."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.bank import FOLDS
from coen.embeddings.vectors import class_means, gram, l2_normalize

# One image a class has no spread, so the covariance starts from a prior of a few images that
# scatter this far (mean squared distance) around their class.
PRIOR_SPREAD = 0.3
PRIOR_IMAGES = 2

_NO_IMAGES = -1e6
"""The bias of a class that a fold left empty. It is finite, so that a softmax stays defined."""
_TEMPERATURE_IMAGES = 1000


@dataclass(frozen=True)
class LinearHead:
    weight: Tensor
    """`[classes, width]`, fp64 to answer with: fp32 products vary with the batch enough to show."""
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(l2_normalize(features, self.weight.dtype), self.weight, self.bias)

    def probabilities(self, features: Tensor) -> Tensor:
        return self.scores(features).softmax(-1, torch.float64)

    def to_bytes(self) -> bytes:
        weight = self.weight.float().contiguous()
        return safetensors.torch.save({"weight": weight, "bias": self.bias.float()})

    @staticmethod
    def from_bytes(data: bytes) -> LinearHead:
        tensors = safetensors.torch.load(data)
        return LinearHead(tensors["weight"].double(), tensors["bias"].double())


def shrunk(covariance: Tensor) -> Tensor:
    """Returns the covariance, moved halfway to a multiple of the identity."""
    halfway = covariance / 2
    halfway.diagonal().add_(covariance.diagonal().mean() / 2)
    return halfway


def lda(means: Tensor, counts: Tensor, scatter: Tensor) -> LinearHead:
    """score_c = xᵀS⁻¹m_c − ½ m_cᵀS⁻¹m_c + tr(S⁻¹Σ) / 2n_c, with S = ½Σ + ½ mean(diag Σ) I.

    The last term corrects for the noise in a small class's mean, which adds to its distances.
    """
    width, dof = len(scatter), int((counts - 1).clamp(min=0).sum())
    covariance = scatter.double() / (dof + PRIOR_IMAGES)
    covariance.diagonal().add_(PRIOR_IMAGES * PRIOR_SPREAD / width / (dof + PRIOR_IMAGES))
    precision = torch.cholesky_inverse(torch.linalg.cholesky(shrunk(covariance)))
    # S was fitted to these very images, so their tr(S⁻¹Σ) is too small, by far when they are few.
    # Sherman–Morrison gives it as if each had been left out.
    seen = (precision * scatter).sum() / max(dof, 1)
    noise = seen / (1 - seen / (2 * (dof + PRIOR_IMAGES)))
    weight = means.double() @ precision
    bias = noise / (2 * counts) - (weight * means).sum(-1) / 2
    return LinearHead(weight, bias.where(counts > 0, _NO_IMAGES))


class LinearFit(NamedTuple):
    head: LinearHead
    out_of_fold: list[LinearHead]
    """For each fold, the head of the other folds' images, in fp32."""


def fit_linear_head(features: Tensor, targets: Tensor, folds: Tensor, unseen: Tensor) -> LinearFit:
    """Fits LDA, with its temperature calibrated on the `unseen` images by cross-validation."""
    x = l2_normalize(features)
    means, counts = class_means(x, targets), targets.bincount()
    masks = [folds == fold for fold in range(FOLDS)]
    # A fold's scatter is subtracted from the whole, so all the heads cost one pass over the images.
    scatters, residual_sums = [], []
    for mask in masks:
        residuals = x[mask].sub_(means[targets[mask]])
        residual_sums.append(torch.zeros_like(means).index_add_(0, targets[mask], residuals))
        scatters.append(gram(residuals))
    scatter = torch.stack(scatters).sum(0)
    head = lda(means, counts, scatter)

    out_of_fold, logits, truths = [], [], []
    for mask, own_scatter, residual_sum in zip(masks, scatters, residual_sums, strict=True):
        left = counts - targets[mask].bincount(minlength=len(counts))
        shift = -residual_sum / left.clamp(min=1)[:, None] * (left > 0)[:, None]
        rest = scatter - own_scatter - (left[:, None] * shift).T @ shift
        fitted = lda(means + shift, left, rest) if mask.any() else head
        out_of_fold.append(LinearHead(fitted.weight.float(), fitted.bias.float()))
        rows = (mask & unseen & (left[targets] > 0)).nonzero()[:, 0]
        rows = rows[:: len(rows) // _TEMPERATURE_IMAGES + 1]
        logits.append(out_of_fold[-1].scores(x[rows]))
        truths.append(targets[rows])

    # What suited held-out images of several domains, from 1 to 50 images a class.
    prior = 0.1 / (1 + 16 * (1 / counts).mean().item())
    inverse_temperature = prior * fit_temperature_scale(
        prior * torch.cat(logits), torch.cat(truths)
    )
    scaled, *others = (
        LinearHead(h.weight * inverse_temperature, h.bias * inverse_temperature)
        for h in (head, *out_of_fold)
    )
    return LinearFit(scaled, others)


def fit_temperature_scale(logits: Tensor, targets: Tensor) -> float:
    """Returns the factor on `logits` of least loss, with a prior that keeps it near 1."""

    def loss(eighths: int) -> float:
        scaled = logits * 2 ** (octaves := eighths / 8)
        return F.cross_entropy(scaled, targets, reduction="sum").item() + octaves**2

    steps = range(-24, 24)
    best = steps.start + bisect_left(steps, True, key=lambda step: loss(step + 1) >= loss(step))
    return math.pow(2, best / 8)

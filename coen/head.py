"""The closed-form head: linear discriminant analysis on L2-normalised features."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

# One image a class has no spread, so the covariance starts from a few imagined images that
# scatter this far (mean squared distance) around their class.
PRIOR_SPREAD = 0.3
PRIOR_IMAGES = 2
FOLDS = 5

_NO_IMAGES = -1e6
"""The bias of a class that a fold left empty. It is finite, so that a softmax stays defined."""
_TEMPERATURE_IMAGES = 1000


@dataclass(frozen=True)
class Head:
    weight: Tensor
    """`[classes, width]`, fp64 to answer with: fp32 products vary with the batch enough to show."""
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(unit(features, self.weight.dtype), self.weight, self.bias)

    def probabilities(self, features: Tensor) -> Tensor:
        return self.scores(features).softmax(-1, torch.float64)

    def to_bytes(self) -> bytes:
        weight = self.weight.float().contiguous()
        return safetensors.torch.save({"weight": weight, "bias": self.bias.float()})

    @staticmethod
    def from_bytes(data: bytes) -> "Head":
        tensors = safetensors.torch.load(data)
        return Head(tensors["weight"].double(), tensors["bias"].double())


def unit(features: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """At unit length, in one copy: those of a large model are hundreds of megabytes."""
    copy = features.to(dtype, copy=True)
    return copy.div_(copy.norm(dim=-1, keepdim=True).clamp_(min=1e-12))


def class_means(features: Tensor, targets: Tensor) -> Tensor:
    """`[classes, width]`. Every class up to the highest target must have an image."""
    counts = targets.bincount()
    sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, targets, features)
    return sums / counts[:, None]


def gram(x: Tensor) -> Tensor:
    """xᵀx. NumPy sees that the product is symmetric, and does half the work."""
    return torch.from_numpy((array := x.numpy()).T @ array)


def shrunk(covariance: Tensor) -> Tensor:
    halfway = covariance / 2
    halfway.diagonal().add_(covariance.diagonal().mean() / 2)
    return halfway


def lda(means: Tensor, counts: Tensor, scatter: Tensor) -> Head:
    """score_c = xᵀS⁻¹m_c − ½ m_cᵀS⁻¹m_c + tr(S⁻¹Σ) / 2n_c, with S = ½Σ + ½ mean(diag Σ) I.

    The last term repays a small class for the noise in its mean, which looks like distance.
    """
    width, freedom = len(scatter), int((counts - 1).clamp(min=0).sum())
    covariance = scatter.double() / (freedom + PRIOR_IMAGES)
    covariance.diagonal().add_(PRIOR_IMAGES * PRIOR_SPREAD / width / (freedom + PRIOR_IMAGES))
    precision = torch.cholesky_inverse(torch.linalg.cholesky(shrunk(covariance)))
    # S was fitted to these very images, so their tr(S⁻¹Σ) is too small, by far when they are few.
    # Sherman–Morrison gives it as if each had been left out.
    seen = (precision * scatter).sum() / max(freedom, 1)
    noise = seen / (1 - seen / (2 * (freedom + PRIOR_IMAGES)))
    weight = means.double() @ precision
    bias = noise / (2 * counts) - (weight * means).sum(-1) / 2
    return Head(weight, bias.where(counts > 0, _NO_IMAGES))


class Fit(NamedTuple):
    head: Head
    without: list[Head]
    """For each fold, the head of the other folds' images, in fp32."""


def fit_head(features: Tensor, targets: Tensor, folds: Tensor, fair: Tensor) -> Fit:
    """LDA, at the softmax temperature that suits the `fair` images when they are held out."""
    x = unit(features)
    means, counts = class_means(x, targets), targets.bincount()
    masks = [folds == fold for fold in range(FOLDS)]
    # A fold's scatter is subtracted from the whole, so all the heads cost one pass over the images.
    scatters, pulls = [], []
    for mask in masks:
        residuals = x[mask].sub_(means[targets[mask]])
        pulls.append(torch.zeros_like(means).index_add_(0, targets[mask], residuals))
        scatters.append(gram(residuals))
    scatter = torch.stack(scatters).sum(0)
    head = lda(means, counts, scatter)

    without, logits, truths = [], [], []
    for mask, own_scatter, pull in zip(masks, scatters, pulls, strict=True):
        left = counts - targets[mask].bincount(minlength=len(counts))
        shift = -pull / left.clamp(min=1)[:, None] * (left > 0)[:, None]
        rest = scatter - own_scatter - (left[:, None] * shift).T @ shift
        fitted = lda(means + shift, left, rest) if mask.any() else head
        without.append(Head(fitted.weight.float(), fitted.bias.float()))
        rows = (mask & fair & (left[targets] > 0)).nonzero()[:, 0]
        rows = rows[:: len(rows) // _TEMPERATURE_IMAGES + 1]
        logits.append(without[-1].scores(x[rows]))
        truths.append(targets[rows])

    # What suited held-out images of several domains, from 1 to 50 images a class.
    prior = 0.1 / (1 + 16 * (1 / counts).mean().item())
    sharpness = prior * best_factor(prior * torch.cat(logits), torch.cat(truths))
    sharp, *others = (Head(h.weight * sharpness, h.bias * sharpness) for h in (head, *without))
    return Fit(sharp, others)


def best_factor(logits: Tensor, targets: Tensor) -> float:
    """The factor on `logits` of least loss. It stays near 1 unless many images say otherwise."""

    def loss(eighths: int) -> float:
        sharpened = logits * 2 ** (octaves := eighths / 8)
        return F.cross_entropy(sharpened, targets, reduction="sum").item() + octaves**2

    steps = range(-24, 24)
    best = steps.start + bisect_left(steps, True, key=lambda step: loss(step + 1) >= loss(step))
    return math.pow(2, best / 8)

"""The closed-form head: linear discriminant analysis on L2-normalised features."""

import math
from dataclasses import dataclass

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

# One image a class has no spread, so the covariance starts from a few imagined images that
# scatter this far (mean squared distance) around their class.
PRIOR_SPREAD = 0.3
PRIOR_IMAGES = 2


@dataclass(frozen=True)
class Head:
    weight: Tensor
    """`[classes, width]`, fp64: fp32 products vary enough with the batch to show in an answer."""
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features.double(), dim=-1), self.weight, self.bias)

    def probabilities(self, features: Tensor) -> Tensor:
        return self.scores(features).softmax(-1)

    def to_bytes(self) -> bytes:
        weight = self.weight.float().contiguous()
        return safetensors.torch.save({"weight": weight, "bias": self.bias.float()})

    @staticmethod
    def from_bytes(data: bytes) -> "Head":
        tensors = safetensors.torch.load(data)
        return Head(tensors["weight"].double(), tensors["bias"].double())


def class_means(features: Tensor, targets: Tensor) -> Tensor:
    """`[classes, width]`. Every class up to the highest target must have an image."""
    counts = targets.bincount()
    sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, targets, features)
    return sums / counts[:, None]


def lda(features: Tensor, targets: Tensor) -> Head:
    """score_c = xᵀS⁻¹m_c − ½ m_cᵀS⁻¹m_c + tr(S⁻¹Σ) / 2n_c, with S = ½Σ + ½ mean(diag Σ) I.

    The last term repays a small class for the noise in its mean, which looks like distance.
    """
    x = F.normalize(features.float(), dim=-1)
    means, counts = class_means(x, targets), targets.bincount()
    residuals = x - means[targets]
    scatter, freedom = (residuals.T @ residuals).double(), len(x) - len(counts)
    identity = torch.eye(x.shape[1], dtype=torch.float64)
    prior = PRIOR_IMAGES * PRIOR_SPREAD / x.shape[1] * identity
    covariance = (scatter + prior) / (freedom + PRIOR_IMAGES)
    shrunk = (covariance + covariance.diagonal().mean() * identity) / 2
    precision = torch.cholesky_inverse(torch.linalg.cholesky(shrunk))
    # S was fitted to these very images, so their tr(S⁻¹Σ) is too small, by far when they are few.
    # Sherman–Morrison gives it as if each had been left out.
    seen = (precision * scatter).sum() / max(freedom, 1)
    noise = seen / (1 - seen / (2 * (freedom + PRIOR_IMAGES)))
    weight = means.double() @ precision
    return Head(weight, noise / (2 * counts) - (weight * means).sum(-1) / 2)


def held_out(targets: Tensor) -> Tensor:
    """A mask of every fourth image of each class, from its third on."""
    order = targets.argsort(stable=True)
    counts = targets.bincount()
    rank = torch.empty_like(targets)
    rank[order] = torch.arange(len(targets)) - (counts.cumsum(0) - counts)[targets[order]]
    return rank % 4 == 2


def fit_head(features: Tensor, targets: Tensor) -> Head:
    """LDA on all the images, at the softmax temperature that suits held-out ones."""
    held = held_out(targets)
    trial = lda(features[~held], targets[~held])
    # What suited held-out images of several domains, from 1 to 50 images a class.
    prior = 0.1 / (1 + 16 * (1 / targets.bincount()).mean().item())
    sharpness = prior * _best_factor(prior * trial.scores(features[held]), targets[held])
    head = lda(features, targets)
    return Head(head.weight * sharpness, head.bias * sharpness)


def _best_factor(logits: Tensor, targets: Tensor) -> float:
    """The factor on `logits` of least loss. It stays near 1 unless many images say otherwise."""

    def loss(octaves: float) -> float:
        sharpened = logits * 2**octaves
        return F.cross_entropy(sharpened, targets, reduction="sum").item() + octaves**2

    return math.pow(2, min((step / 4 for step in range(-12, 13)), key=loss))

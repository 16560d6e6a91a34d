"""The closed-form head: the whitened cosine between a unit feature and each class's mean."""

from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.vectors import l2_normalize

# One image a class has no spread, so the covariance starts from a prior of a few images that
# scatter this far (mean squared distance) around their class.
PRIOR_SPREAD = 0.3
PRIOR_IMAGES = 2
SHRINKAGE = (0.1, 0.5)
SHRINKAGE_IMAGES = 2000
"""The identity's share of the covariance is this over the images, within those bounds."""
SMALL_CLASS_GAIN = 0.5
"""Higher favours labels of few images, at the cost of their neighbours."""
MIN_SIGNAL_SHARE = 0.3
LOGIT_A_RIVAL = 3.0
"""A class's mean scores 1 + this · ln(classes) for it: more rivals need a longer lead."""
MANY_IMAGES_SHARPNESS = 1.4

_NO_IMAGES = -1e6
"""The bias of a class that a fold left empty. It is finite, so that a softmax stays defined."""


@dataclass(frozen=True)
class LinearHead:
    weight: Tensor
    """`[classes, width]`, fp64 to answer with: fp32 products vary with the batch enough to show."""
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(l2_normalize(features, self.weight.dtype), self.weight, self.bias)

    def probabilities(self, features: Tensor) -> Tensor:
        return self.scores(features).softmax(-1)

    def to_bytes(self) -> bytes:
        weight = self.weight.float().contiguous()
        return safetensors.torch.save({"weight": weight, "bias": self.bias.float()})

    @staticmethod
    def from_bytes(data: bytes, dtype: torch.dtype) -> LinearHead:
        tensors = safetensors.torch.load(data)
        return LinearHead(tensors["weight"].to(dtype), tensors["bias"].to(dtype))


class LinearFit(NamedTuple):
    head: LinearHead
    typical_scores: Tensor
    """What a new image of each class should score for it."""

    def scaled(self, factor: float) -> LinearFit:
        head = LinearHead(factor * self.head.weight, factor * self.head.bias)
        return LinearFit(head, factor * self.typical_scores)


class Whitening(NamedTuple):
    """z(x) = L⁻¹(x − μ), where L Lᵀ is the shrunk covariance within classes."""

    centre: Tensor
    factor: Tensor
    """L."""
    noise: float
    """How far z of a new image lies from its class's true mean, squared."""


def fit_whitening(counts: Tensor, sums: Tensor, products: Tensor, dtype: torch.dtype) -> Whitening:
    """Takes the moments of unit vectors. The covariance is shrunk towards the identity."""
    means = sums / counts.clamp(min=1)[:, None]
    scatter = products.addmm(means.T, sums, alpha=-1).to(dtype)
    width, dof = len(scatter), int((counts - 1).clamp(min=0).sum())
    least, most = SHRINKAGE
    shrinkage = min(max(SHRINKAGE_IMAGES / max(dof, 1), least), most)
    weight = (1 - shrinkage) / (dof + PRIOR_IMAGES)
    spread = shrinkage * float(scatter.trace()) + PRIOR_IMAGES * PRIOR_SPREAD
    ridge, identity = spread / width / (dof + PRIOR_IMAGES), torch.eye(width, dtype=dtype)
    # The origin counts as one more class. Else two classes would be opposites, and one be nowhere.
    centre = (means.sum(0) / ((counts > 0).sum() + 1)).to(dtype)
    # A new camera makes images less like all the taught ones, which moves them along the centre.
    # So the prior also scatters in that direction, until the images show a scatter of their own.
    along = F.normalize(centre, dim=0) * PRIOR_SPREAD**0.5 * PRIOR_IMAGES / (dof + PRIOR_IMAGES)
    shrunk = scatter.mul_(weight).add_(identity, alpha=ridge).addr_(along, along)
    factor = torch.linalg.cholesky(shrunk)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    # The covariance was fitted to these very images, so they lie too near, by far when they are
    # few. Sherman–Morrison gives their distance as if each had been left out.
    prior_share = (inverse @ along).square().sum()
    leverage = float((1 - ridge * inverse.square_().sum(0)).sum() - prior_share) / max(dof, 1)
    return Whitening(centre, factor, max(0, leverage / (1 - leverage) / weight))


def whitened_cosine(
    counts: Tensor, sums: Tensor, products: Tensor, dtype: torch.dtype
) -> LinearFit:
    """score_c = z(x) · z(m_c) / |z(m_c)| · gain_c, at a temperature that suits most data.

    |z(x)| is the same for every class, and is left out so that the head is linear. Noise lengthens
    a small class's mean and so lowers its cosines. The gain makes up for part of that.
    """
    whitening = fit_whitening(counts, sums, products, dtype)
    present, counts = counts > 0, counts.clamp(min=1)
    means = (sums / counts[:, None]).to(dtype) - whitening.centre
    directions = torch.cholesky_solve(means.T, whitening.factor).T
    squared_lengths = (directions * means).sum(1).clamp(min=1e-12)
    noise_share = (whitening.noise / squared_lengths).clamp(max=1) / counts.to(dtype)
    gain = (1 + noise_share) ** SMALL_CLASS_GAIN
    weight = directions * (present * gain / squared_lengths.sqrt())[:, None]
    bias = (-weight @ whitening.centre).where(present, _NO_IMAGES)

    own = squared_lengths.sqrt() * gain
    wanted = 1 + LOGIT_A_RIVAL * present.sum().log()
    wanted *= MANY_IMAGES_SHARPNESS ** float(1 - (1 / counts[present]).mean())
    typical = (own * (1 - noise_share).clamp(min=MIN_SIGNAL_SHARE)).where(present, 1)
    return LinearFit(LinearHead(weight, bias), typical).scaled(float(wanted / own[present].mean()))

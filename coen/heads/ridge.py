"""Ridge regression under a Gaussian kernel, approximated by Nyström's method."""

from dataclasses import dataclass, fields
from functools import lru_cache

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.vectors import class_means, gram, l2_normalize
from coen.heads.linear import LinearHead, fit_temperature_scale, lda, shrunk

LANDMARKS = 8000
"""How many training images an input is compared with. It bounds time and size."""
PENALTY = 0.05
INVERSE_TEMPERATURE = 2
"""Where the search for the softmax's temperature starts."""
SCORE_NOISE = 0.05
MAX_PRIOR_RATIO = 10
"""How far a small class is favoured over a large one. Any more, and noise decides."""
_TEMPERATURE_IMAGES = 1000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class KernelRidge:
    """k(x, y) = exp(cos(x, y) − 1), between centred and whitened features."""

    mean: Tensor
    whitening: Tensor
    landmarks: Tensor
    """`[landmarks, width]`, whitened."""
    weight: Tensor
    """`[classes, landmarks]`."""
    bias: Tensor
    inverse_temperature: Tensor
    counts: Tensor
    """Each class's images, to divide by: weights alone leave a kernel partial to large classes."""

    def probabilities(self, features: Tensor) -> Tensor:
        cosines = (
            l2_normalize((l2_normalize(features) - self.mean) @ self.whitening) @ self.landmarks.T
        )
        # The sum over landmarks cancels so much that in fp32 it would vary with the batch.
        scores = F.linear((cosines.double() - 1).exp(), self.weight, self.bias)
        return (self.inverse_temperature * _logits(scores) - self.counts.log()).softmax(-1)

    def to_bytes(self) -> bytes:
        tensors = {x.name: getattr(self, x.name).float().contiguous() for x in fields(self)}
        tensors["sharpness"] = tensors.pop("inverse_temperature")
        return safetensors.torch.save(tensors | {"landmarks": self.landmarks.half()})

    @staticmethod
    @lru_cache(maxsize=4)  # The versions that share a head then share its memory.
    def from_bytes(data: bytes) -> KernelRidge:
        tensors = {name: x.float() for name, x in safetensors.torch.load(data).items()}
        tensors["inverse_temperature"] = tensors.pop("sharpness")
        weight, bias = tensors.pop("weight").double(), tensors.pop("bias").double()
        return KernelRidge(**tensors, weight=weight, bias=bias)


def fit_kernel_ridge(features: Tensor, targets: Tensor, held: Tensor) -> KernelRidge:
    """Fits on all images, with the temperature calibrated on `held` by a fit without them."""
    x = l2_normalize(features)
    mean, means, counts = x.mean(0), class_means(x, targets), targets.bincount()
    scatter = gram(x - means[targets])
    hardest = _margins(lda(means, counts, scatter), x, targets).argsort(stable=True)
    # At a landmark with no data of its own, scores are noisier than at a new image.
    held = held & (held.cumsum(0) <= _TEMPERATURE_IMAGES)
    hardest = hardest[~held[hardest]][:LANDMARKS]
    covariance = scatter.double() / len(x)
    covariance.diagonal().add_(1e-9)  # Copies of one image have no spread.
    whitening = torch.linalg.inv(torch.linalg.cholesky(shrunk(covariance))).T.float()
    x = l2_normalize(x.sub_(mean) @ whitening)
    landmarks = x[hardest].half().float()
    among = (landmarks @ landmarks.T).sub_(1).exp_()
    centre = among.mean(0)
    roots = (len(x) / len(counts) / counts).sqrt()[targets, None]  # Every class weighs the same.

    def kernel_features(rows: Tensor) -> Tensor:
        """Returns kernel values and a column of ones. Centring keeps their Gram within fp32."""
        return F.pad((x[rows] @ landmarks.T).sub_(1).exp_().sub_(centre), (0, 1), value=1)

    left = F.pad(among.mul_(PENALTY), (0, 1, 0, 1)).double()
    del among
    right = left.new_zeros(len(left), len(counts))

    def solved_with(mask: Tensor) -> Tensor:
        """Adds these images to the normal equations, and solves those."""
        for rows in mask.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            z = kernel_features(rows).mul_(roots[rows])
            left.add_(gram(z))
            right.T.index_add_(0, targets[rows], z.mul_(roots[rows]).double())
        return _solve(left, right)

    logits = INVERSE_TEMPERATURE * _logits(kernel_features(held) @ solved_with(~held).float())
    inverse_temperature = torch.tensor(
        INVERSE_TEMPERATURE * fit_temperature_scale(logits, targets[held])
    )
    solution = solved_with(held)
    weight = solution[:-1].T
    bias = solution[-1] - weight @ centre.double()
    capped = counts.clamp(max=MAX_PRIOR_RATIO * counts.min()).float()
    return KernelRidge(mean, whitening, landmarks, weight, bias, inverse_temperature, capped)


def _solve(left: Tensor, right: Tensor) -> Tensor:
    """Solves by Cholesky, with jitter: near-equal landmarks can make `left` indefinite."""
    for share in (1e-4, 1e-3, 1e-2, 1e-1):
        left.diagonal().mul_(1 + share)
        factor, failed = torch.linalg.cholesky_ex(left)
        if not failed:
            # `cholesky_solve` would copy the factor, which is half a gigabyte.
            halfway = torch.linalg.solve_triangular(factor, right, upper=False)
            solution: Tensor = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
            return solution
    raise ArithmeticError("The kernel head's equations have no solution.")


def _margins(linear: LinearHead, x: Tensor, targets: Tensor) -> Tensor:
    """Returns each image's lead over the best other class. The lowest make the best landmarks."""
    scores = F.linear(x, linear.weight.float(), linear.bias.float())
    own = scores.gather(1, targets[:, None])[:, 0]
    return own - scores.scatter_(1, targets[:, None], -torch.inf).amax(1)


def _logits(scores: Tensor) -> Tensor:
    """Turns ridge scores, which are noisy probabilities that may be negative, into logits."""
    return F.softplus(scores / SCORE_NOISE).clamp(min=1e-30).log()

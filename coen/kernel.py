"""The head for labels with many images: ridge regression under a Gaussian kernel."""

from dataclasses import dataclass, fields
from functools import lru_cache

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.head import Head, best_factor, class_means, gram, lda, shrunk, unit

LANDMARKS = 8000
"""Images are compared with this many of them (Nyström's method), which bounds time and size."""
PENALTY = 0.05
SHARPNESS = 2
"""Where the search for the softmax's temperature starts."""
SCORE_NOISE = 0.05
MAX_FAVOUR = 10
"""Of a small class over a large one. Any more, and noise takes the large one's images."""
_TEMPERATURE_IMAGES = 1000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class KernelHead:
    """k(x, y) = exp(cos(x, y) − 1), between centred and whitened features."""

    mean: Tensor
    whitening: Tensor
    landmarks: Tensor
    """`[landmarks, width]`, whitened."""
    weight: Tensor
    """`[classes, landmarks]`."""
    bias: Tensor
    sharpness: Tensor
    counts: Tensor
    """Each class's images, to divide by: weights alone leave a kernel partial to large classes."""

    def probabilities(self, features: Tensor) -> Tensor:
        cosines = unit((unit(features) - self.mean) @ self.whitening) @ self.landmarks.T
        # The sum over landmarks cancels so much that in fp32 it would vary with the batch.
        scores = F.linear((cosines.double() - 1).exp(), self.weight, self.bias)
        return (self.sharpness * _logits(scores) - self.counts.log()).softmax(-1)

    def to_bytes(self) -> bytes:
        tensors = {x.name: getattr(self, x.name).float().contiguous() for x in fields(self)}
        return safetensors.torch.save(tensors | {"landmarks": self.landmarks.half()})

    @staticmethod
    @lru_cache(maxsize=4)  # The versions that share a head then share its memory.
    def from_bytes(data: bytes) -> "KernelHead":
        tensors = {name: x.float() for name, x in safetensors.torch.load(data).items()}
        weight, bias = tensors.pop("weight").double(), tensors.pop("bias").double()
        return KernelHead(**tensors, weight=weight, bias=bias)


def fit_kernel_head(features: Tensor, targets: Tensor, held: Tensor) -> KernelHead:
    """The temperature is the one that suits the `held` images when they are held out."""
    x = unit(features)
    mean, means, counts = x.mean(0), class_means(x, targets), targets.bincount()
    scatter = gram(x - means[targets])
    hardest = _margins(lda(means, counts, scatter), x, targets).argsort(stable=True)
    # At a landmark with no data of its own, scores are noisier than at a new image.
    held = held & (held.cumsum(0) <= _TEMPERATURE_IMAGES)
    hardest = hardest[~held[hardest]][:LANDMARKS]
    covariance = scatter.double() / len(x)
    covariance.diagonal().add_(1e-9)  # Copies of one image have no spread.
    whitening = torch.linalg.inv(torch.linalg.cholesky(shrunk(covariance))).T.float()
    x = unit(x.sub_(mean) @ whitening)
    landmarks = x[hardest].half().float()
    among = (landmarks @ landmarks.T).sub_(1).exp_()
    centre = among.mean(0)
    roots = (len(x) / len(counts) / counts).sqrt()[targets, None]  # Every class weighs the same.

    def lifted(rows: Tensor) -> Tensor:
        """With a last column of ones. Centring keeps the Gram matrix within fp32's precision."""
        return F.pad((x[rows] @ landmarks.T).sub_(1).exp_().sub_(centre), (0, 1), value=1)

    left = F.pad(among.mul_(PENALTY), (0, 1, 0, 1)).double()
    del among
    right = left.new_zeros(len(left), len(counts))

    def solved_with(mask: Tensor) -> Tensor:
        """Adds these images to the normal equations."""
        for rows in mask.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            z = lifted(rows).mul_(roots[rows])
            left.add_(gram(z))
            right.T.index_add_(0, targets[rows], z.mul_(roots[rows]).double())
        return _solve(left, right)

    logits = SHARPNESS * _logits(lifted(held) @ solved_with(~held).float())
    sharpness = torch.tensor(SHARPNESS * best_factor(logits, targets[held]))
    solution = solved_with(held)
    weight = solution[:-1].T
    bias = solution[-1] - weight @ centre.double()
    capped = counts.clamp(max=MAX_FAVOUR * counts.min()).float()
    return KernelHead(mean, whitening, landmarks, weight, bias, sharpness, capped)


def _solve(left: Tensor, right: Tensor) -> Tensor:
    """Where landmarks nearly coincide, rounding makes `left` indefinite. Its diagonal grows."""
    for share in (1e-4, 1e-3, 1e-2, 1e-1):
        left.diagonal().mul_(1 + share)
        factor, failed = torch.linalg.cholesky_ex(left)
        if not failed:
            # `cholesky_solve` would copy the factor, which is half a gigabyte.
            halfway = torch.linalg.solve_triangular(factor, right, upper=False)
            solution: Tensor = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
            return solution
    raise ArithmeticError("The kernel head's equations have no solution.")


def _margins(linear: Head, x: Tensor, targets: Tensor) -> Tensor:
    """Each image's lead over the best other class. Landmarks do most good where that is least."""
    scores = F.linear(x, linear.weight.float(), linear.bias.float())
    own = scores.gather(1, targets[:, None])[:, 0]
    return own - scores.scatter_(1, targets[:, None], -torch.inf).amax(1)


def _logits(scores: Tensor) -> Tensor:
    """Ridge estimates probabilities, but with noise that takes some below zero."""
    return F.softplus(scores / SCORE_NOISE).clamp(min=1e-30).log()

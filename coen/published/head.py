"""Keeping the linear head's logits comparable between tasks.

The masked loss sees only the differences between a task's own rows. What the rows have in common
is left to chance, however long they train, and yet it decides between tasks. So that part is taken
from the nearest-mean rule, which treats the labels of all tasks alike.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.published.state import Parameters

SHARPNESS = 100
"""The logit that a whole unit of cosine is worth at the start."""


def grow(parameters: Parameters, labels: int, width: int) -> None:
    """Adds rows of zeros, up to one for each label."""
    weight = parameters.get("weight", torch.empty(0, width))
    parameters["weight"] = F.pad(weight, (0, 0, 0, labels - len(weight)))
    parameters["bias"] = F.pad(parameters.get("bias", torch.empty(0)), (0, labels - len(weight)))


def scale_for(features: Tensor) -> Tensor:
    return SHARPNESS / features.square().sum(1).mean()


def start(parameters: Parameters, rows: Tensor, means: Tensor) -> None:
    """Sets those rows to the nearest-mean rule."""
    for name, values in _nearest_mean(parameters, means).items():
        parameters[name] = parameters[name].index_copy(0, rows, values)


def recentre(parameters: Parameters, rows: Tensor, means: Tensor) -> None:
    """Gives a task's rows the mean that the nearest-mean rule's have. Their loss stays the same."""
    for name, values in _nearest_mean(parameters, means).items():
        own = parameters[name][rows]
        parameters[name] = parameters[name].index_copy(0, rows, own + (values - own).mean(0))


def _nearest_mean(parameters: Parameters, means: Tensor) -> Parameters:
    """−|x − m|² / 2, less the term that all labels share."""
    # The rows of a head without a scale began near zero, and new ones must not outbid them.
    scale = parameters.get("scale", 0)
    return {"weight": scale * means, "bias": -scale * means.square().sum(1) / 2}

"""Arithmetic on batches of feature vectors, `[images, width]`."""

import torch
from torch import Tensor


def l2_normalize(features: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Returns unit vectors. It makes one copy only, as a large model's take hundreds of MB."""
    copy = features.to(dtype, copy=True)
    return copy.div_(copy.norm(dim=-1, keepdim=True).clamp_(min=1e-12))


def class_means(features: Tensor, targets: Tensor) -> Tensor:
    """Returns `[classes, width]`. Every class up to the highest target must have an image."""
    counts = targets.bincount()
    sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, targets, features)
    return sums / counts[:, None]

"""Choosing the images to hold out.

An image's fold is its group's number modulo `FOLDS`. Near-duplicates share a group, so none is
tested on while its twin is trained on.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank, number_labels, rows_by
from coen.embeddings.vectors import l2_normalize
from coen.store.examples import Example

VALIDATION_FOLD = FOLDS - 1
"""No prompt that is kept trains on it. It is the last, so that labels of few images lose none."""
TOP_FOLD = 1
"""What ToP compares prompts on. It is early, so that labels of few images have a say."""
NEAR_SHARE = 0.25
"""Of the mean squared distance between two images of one label."""
ALWAYS_NEAR = 0.005
MIN_SAMPLED_A_LABEL = 10
_ROWS_AT_ONCE = 512


def stable_sample(bank: EmbeddingBank, size: int) -> Tensor:
    """Returns a mask of about `size` images, shared evenly among the labels.

    Hashes choose them, so the next version's sample is nearly the same, in whatever order it lies.
    """
    if len(bank) <= size:
        return torch.ones(len(bank), dtype=torch.bool)
    _, targets = bank.numbered_labels
    hashes = np.array([zlib.crc32(x.sha256.encode()) for x in bank.examples], np.int64)
    order, counts = (targets * 2**32 + torch.from_numpy(hashes)).argsort(), targets.bincount()
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(bank)) - (counts.cumsum(0) - counts)[targets[order]]
    return ranks < max(MIN_SAMPLED_A_LABEL, int((ranks.bincount().cumsum(0) <= size).sum()))


def held_out(examples: Sequence[Example], groups: Tensor, fold: int) -> Tensor:
    """Returns a mask of the fold's images, less those whose label has no image outside it."""
    _, targets = number_labels(examples)
    inside = groups % FOLDS == fold
    return inside & torch.isin(targets, targets[~inside])


def group_near_duplicates(
    examples: Sequence[Example], queries: Tensor, existing: Tensor | None = None
) -> Tensor:
    """Returns each image's group, numbered within its label. The first images keep `existing`.

    An image takes the number of the nearest earlier one if that is near, and else the next free.
    """
    known = 0 if existing is None else len(existing)
    groups = torch.zeros(len(examples), dtype=torch.long)
    if existing is not None:
        groups[:known] = existing
    for rows in rows_by([example.label for example in examples]).values():
        if rows[-1] < known:
            continue
        x = l2_normalize(queries[rows])
        radius = max(ALWAYS_NEAR, NEAR_SHARE * 2 * float(x.var(0, correction=0).sum()))
        numbers = groups[rows[rows < known]].tolist()
        free = max(numbers, default=-1) + 1
        for places in torch.arange(len(numbers), len(rows)).split(_ROWS_AT_ONCE):
            earlier = torch.arange(len(rows)) < places[:, None]
            distances, nearest = (2 - 2 * x[places] @ x.T).where(earlier, torch.inf).min(1)
            for distance, place in zip(distances.tolist(), nearest.tolist(), strict=True):
                numbers.append(numbers[place] if distance < radius else free)
                free += distance >= radius
        groups[rows] = torch.tensor(numbers)
    return groups

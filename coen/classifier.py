"""A version of the default recipe as it answers: the pool, `unknown`, and corrections."""

from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.head import class_means, unit
from coen.memory import Memory, number_labels
from coen.pool import Pool
from coen.reading import Slots
from coen.recipe import Seen

FAMILIAR_QUANTILE = 0.05
FAMILIAR_SLACK = 0.9
"""New images stray further than held-out training images, which come from the same source."""
MIN_FAMILIAR_IMAGES = 5
PIN_WEIGHT = 0.95
PIN_REACH = (0.0025, 0.03)
"""Squared distances between queries: what bf16 moves an image by at most, and what int8 does."""
_PINS_AT_ONCE = 256


def unknown_threshold(held_out_familiarity: Tensor) -> float:
    """With too few images to tell, it is -1, and nothing is unknown."""
    if len(held_out_familiarity) < MIN_FAMILIAR_IMAGES:
        return -1.0
    return FAMILIAR_SLACK * float(held_out_familiarity.quantile(FAMILIAR_QUANTILE))


@dataclass(eq=False)
class PoolClassifier:
    pool: Pool
    centres: Tensor
    """Each label's mean query, at unit length: `[labels, width]`."""
    pins: Tensor
    """The unit queries of corrected images, `[pins, width]`."""
    pin_labels: Tensor
    pin_reaches: Tensor
    """How near a query must be to count as the pin's image, read in any precision."""
    unknown_below: float

    def __post_init__(self) -> None:
        self.labels = self.pool.labels
        # In fp64, like the heads, so that no answer depends on its batch.
        self.centres, self.pins = self.centres.float().double(), self.pins.float().double()

    @staticmethod
    def fit(pool: Pool, memory: Memory, held_out_familiarity: Tensor) -> "PoolClassifier":
        _, targets = number_labels(memory.examples)
        queries = unit(memory.queries)
        threshold = unknown_threshold(held_out_familiarity)
        centres = F.normalize(class_means(queries, targets))
        # The latest first, since the first of two equal pins wins.
        pinned = memory.pinned.nonzero()[:, 0].flip(0)
        # A pin reaches at most halfway to an image of another label.
        rivals = [
            (queries[rows] @ queries.T).where(targets[rows, None] != targets, -1).amax(1)
            for rows in pinned.split(_PINS_AT_ONCE)
        ]
        reaches = ((2 - 2 * torch.cat(rivals)) / 4).clamp(*PIN_REACH)
        return PoolClassifier(pool, centres, queries[pinned], targets[pinned], reaches, threshold)

    def choose(self, queries: Tensor) -> list[Slots]:
        chosen = self.pool.choose(queries).tolist()
        return [[self.pool.prompts[entry] for entry in own] for own in chosen]

    def classify(self, seen: Seen) -> tuple[Tensor, Tensor]:
        probabilities = self.pool.mix(seen.queries, None, seen.features)
        queries = unit(seen.queries, torch.float64)
        familiarity = (queries @ self.centres.T).amax(1)
        if len(self.pins):
            cosines, nearest = (queries @ self.pins.T).max(1)
            same = 2 - 2 * cosines <= self.pin_reaches[nearest]
            probabilities[same] *= 1 - PIN_WEIGHT
            probabilities[same, self.pin_labels[nearest[same]]] += PIN_WEIGHT
            familiarity[same] = 1
        return probabilities, familiarity

    def to_files(self) -> dict[str, bytes]:
        tensors = {
            "centres": self.centres.float(),
            "pins": self.pins.float(),
            "pin_labels": self.pin_labels,
            "pin_reaches": self.pin_reaches,
            "unknown_below": torch.tensor(self.unknown_below),
        }
        return self.pool.to_files() | {"familiar.safetensors": safetensors.torch.save(tensors)}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "PoolClassifier":
        tensors = safetensors.torch.load(files["familiar.safetensors"])
        threshold = float(tensors.pop("unknown_below"))
        return PoolClassifier(Pool.from_files(files), **tensors, unknown_below=threshold)

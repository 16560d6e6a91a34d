"""Inference with a version of the default recipe: the pool, `unknown`, and overrides."""

from dataclasses import dataclass

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank, number_labels
from coen.embeddings.vectors import class_means, l2_normalize
from coen.heads.pool import Pool
from coen.inference import Features, Routing
from coen.store.records import Files

FAMILIAR_QUANTILE = 0.05
FAMILIAR_SLACK = 0.9
"""New images stray further than held-out training images, which come from the same source."""
MIN_FAMILIAR_IMAGES = 5
OVERRIDE_WEIGHT = 0.95
OVERRIDE_RADIUS = (0.0025, 0.03)
"""Squared distances between queries: what bf16 moves an image by at most, and what int8 does."""
_OVERRIDES_AT_ONCE = 256
_FILE = "familiar.safetensors"
_STORED_NAMES = {
    "prototypes": "centres",
    "overrides": "pins",
    "override_labels": "pin_labels",
    "override_radii": "pin_reaches",
}


def unknown_threshold(held_out_familiarity: Tensor) -> float:
    """Returns the familiarity under which an image is unknown; -1 if there are too few images."""
    if len(held_out_familiarity) < MIN_FAMILIAR_IMAGES:
        return -1.0
    return FAMILIAR_SLACK * float(held_out_familiarity.quantile(FAMILIAR_QUANTILE))


@dataclass(eq=False)
class PoolPredictor:
    """An override gives a corrected image its label, whatever the heads say."""

    pool: Pool
    prototypes: Tensor
    """Each label's mean query, at unit length: `[labels, width]`."""
    overrides: Tensor
    """The unit queries of corrected images: `[overrides, width]`."""
    override_labels: Tensor
    override_radii: Tensor
    """How near a query must be to count as the corrected image, encoded in any precision."""
    unknown_below: float

    def __post_init__(self) -> None:
        self.labels = self.pool.labels
        # In fp64, like the heads, so that no answer depends on its batch.
        self.prototypes, self.overrides = self.prototypes.double(), self.overrides.double()

    @staticmethod
    def fit(pool: Pool, bank: EmbeddingBank, held_out_familiarity: Tensor) -> PoolPredictor:
        _, targets = number_labels(bank.examples)
        queries = l2_normalize(bank.queries)
        threshold = unknown_threshold(held_out_familiarity)
        prototypes = F.normalize(class_means(queries, targets))
        # The latest first, since the first of two equal overrides wins.
        corrected = bank.overridden.nonzero()[:, 0].flip(0)
        # An override reaches at most halfway to an image of another label.
        rivals = [
            (queries[rows] @ queries.T).where(targets[rows, None] != targets, -1).amax(1)
            for rows in corrected.split(_OVERRIDES_AT_ONCE)
        ]
        radii = ((2 - 2 * torch.cat(rivals)) / 4).clamp(*OVERRIDE_RADIUS)
        overrides = queries[corrected], targets[corrected], radii
        return PoolPredictor(pool, prototypes, *overrides, threshold)

    def route(self, queries: Tensor) -> Routing:
        routed = self.pool.route(queries)
        chosen = self.pool.top_entries(routed)

        def classify(features: Features) -> tuple[Tensor, Tensor]:
            return self._with_overrides(self.pool.mix(routed, chosen, features.prompted), queries)

        return Routing([[self.pool.prompts[n] for n in own] for own in chosen.tolist()], classify)

    def _with_overrides(self, probabilities: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the probabilities and familiarities, with corrected images given their labels."""
        queries = l2_normalize(queries, torch.float64)
        familiarity = (queries @ self.prototypes.T).amax(1)
        if len(self.overrides):
            cosines, nearest = (queries @ self.overrides.T).max(1)
            same = 2 - 2 * cosines <= self.override_radii[nearest]
            probabilities[same] *= 1 - OVERRIDE_WEIGHT
            probabilities[same, self.override_labels[nearest[same]]] += OVERRIDE_WEIGHT
            familiarity[same] = 1
        return probabilities, familiarity

    def to_files(self) -> dict[str, bytes]:
        tensors = {stored: getattr(self, name) for name, stored in _STORED_NAMES.items()}
        tensors |= {name: x.float() for name, x in tensors.items() if x.is_floating_point()}
        tensors["unknown_below"] = torch.tensor(self.unknown_below)
        return self.pool.to_files() | {_FILE: safetensors.torch.save(tensors)}

    @staticmethod
    def from_files(files: Files) -> PoolPredictor:
        tensors = safetensors.torch.load(files[_FILE])
        named = {name: tensors[stored] for name, stored in _STORED_NAMES.items()}
        threshold = float(tensors["unknown_below"])
        return PoolPredictor(Pool.from_files(files), **named, unknown_below=threshold)

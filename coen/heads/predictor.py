"""Inference with a version of the default recipe: the pool, `unknown`, and overrides."""

from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from coen.embeddings.shards import StoredBank
from coen.heads.familiarity import Familiarity
from coen.heads.local_ridge import LocalRidge
from coen.heads.overrides import Overrides
from coen.heads.pool import Pool
from coen.heads.subspaces import SubspaceHead
from coen.inference import Features, Routing
from coen.store.records import Files

_FILE = "familiar.safetensors"


class PoolPredictor:
    def __init__(self, pool: Pool, familiarity: Familiarity, overrides: Overrides) -> None:
        self.pool, self.familiarity, self.overrides = pool, familiarity, overrides
        self.labels, self.unknown_below = pool.labels, familiarity.unknown_below

    def route(self, queries: Tensor) -> Routing:
        pool = self.pool
        routed = pool.route(queries)
        chosen = pool.top_entries(routed)

        def classify(features: Features) -> tuple[Tensor, Tensor]:
            probabilities = pool.mix(routed, chosen, features.prompted)
            familiarity = self.familiarity.scores(pool, routed, self.familiarity.cosines(queries))
            self.overrides.apply(queries, probabilities, familiarity)
            return probabilities, familiarity

        return Routing([[pool.prompts[n] for n in own] for own in chosen.tolist()], classify)

    def to_files(self) -> dict[str, bytes]:
        assert self.familiarity.scales is not None
        tensors = {
            "centres": self.familiarity.prototypes.float().contiguous(),
            "scales": self.familiarity.scales.float(),
            "unknown_below": torch.tensor(self.unknown_below),
            "pins": self.overrides.queries.float(),
            "pin_labels": self.overrides.labels,
            "pin_reaches": self.overrides.radii,
        }
        return self.pool.to_files() | {_FILE: safetensors.torch.save(tensors)}

    @staticmethod
    def from_files(files: Files) -> PoolPredictor:
        t = safetensors.torch.load(files[_FILE])
        # In fp64, like the heads, so that no answer depends on its batch.
        familiarity = Familiarity(t["centres"].double(), t.get("scales"), float(t["unknown_below"]))
        overrides = Overrides(t["pins"].double(), t["pin_labels"], t["pin_reaches"])
        return PoolPredictor(_load_pool(files), familiarity, overrides)


def _load_pool(files: Files) -> Pool:
    """Adds local ridge regression, which reads the embeddings, to entries with large labels."""
    pool, entries = Pool.from_files(files), []
    for entry in pool.entries:
        if isinstance(head := entry.second_head, SubspaceHead):
            images = StoredBank.from_files(files).bank.of_entry(entry.id)
            entry = replace(entry, local_ridge=LocalRidge(images, head.subspaces))
        entries.append(entry)
    return Pool(entries, pool.router)

"""Inference with a version of the default recipe: the pool, `unknown`, overrides and exits."""

from collections.abc import Mapping
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from coen.embeddings.shards import StoredBank
from coen.heads.exits import Exit, exits_files, read_exits
from coen.heads.familiarity import Familiarity
from coen.heads.local_ridge import LocalRidge
from coen.heads.overrides import Overrides
from coen.heads.pool import Pool, RouterOutput
from coen.heads.subspaces import SubspaceHead
from coen.inference import Features, Routing
from coen.store.records import Files

_FILE = "familiar.safetensors"


class PoolPredictor:
    def __init__(
        self, pool: Pool, familiarity: Familiarity, overrides: Overrides, exits: Mapping[int, Exit]
    ) -> None:
        self.pool, self.familiarity, self.overrides = pool, familiarity, overrides
        self.exits = exits
        self.labels, self.unknown_below = pool.labels, familiarity.unknown_below

    def route(self, queries: Tensor) -> Routing:
        pool = self.pool
        routed = pool.route(queries)
        chosen = pool.ids[pool.top_rows(routed)]

        def classify(features: Features) -> tuple[Tensor, Tensor]:
            return self.finish(queries, routed, pool.mix(routed, chosen, features.prompted))

        return Routing([[pool.prompts[n] for n in own] for own in chosen.tolist()], classify)

    def finish(
        self, queries: Tensor, routed: RouterOutput, probabilities: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the pool's `probabilities` and the familiarities, both with the overrides."""
        familiarity = self.familiarity.scores(self.pool, routed, self.familiarity.cosines(queries))
        return self.overrides.apply(queries, probabilities, familiarity)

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
        return (
            self.pool.to_files()
            | exits_files(self.exits)
            | {_FILE: safetensors.torch.save(tensors)}
        )

    @staticmethod
    def from_files(files: Files, dtype: torch.dtype = torch.float64) -> PoolPredictor:
        """In fp32, an answer's last digits would depend on its batch."""
        t = safetensors.torch.load(files[_FILE])
        familiarity = Familiarity(
            t["centres"].to(dtype), t.get("scales"), float(t["unknown_below"])
        )
        overrides = Overrides(t["pins"].to(dtype), t["pin_labels"], t["pin_reaches"])
        pool = _load_pool(files, dtype)
        return PoolPredictor(pool, familiarity, overrides, read_exits(files, pool, dtype))


def _load_pool(files: Files, dtype: torch.dtype) -> Pool:
    """Adds local ridge regression, which reads the embeddings, to entries with large labels."""
    pool, entries = Pool.from_files(files, dtype), []
    for entry in pool.entries:
        if isinstance(head := entry.second_head, SubspaceHead):
            images = StoredBank.from_files(files).bank.of_entry(entry.id)
            entry = replace(entry, local_ridge=LocalRidge(images, head.subspaces))
        entries.append(entry)
    return Pool(entries, pool.router)

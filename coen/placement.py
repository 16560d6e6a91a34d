"""Which pool entry takes each image of a task."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from coen.memory import Memory
from coen.pool import Pool, Prompts
from coen.prompt import Reader
from coen.reading import read_features
from coen.task import Batch


@dataclass(frozen=True)
class Placement:
    """An image goes to `destination`, unless an entry of `pool` is already home to its label.

    Only entries named in `prompts` count as homes. Among several, the image's routing decides.
    """

    destination: int
    prompts: Prompts
    pool: Pool | None = None

    def embed(self, reader: Reader, batches: Iterable[Batch]) -> list[Memory]:
        """What is kept of each batch, each image read under its entry's prompt."""
        return [self._embed(reader, batch) for batch in batches]

    def _embed(self, reader: Reader, batch: Batch) -> Memory:
        entries = torch.full((len(batch.examples),), self.destination)
        if self.pool:
            homes = [set(e.labels) if e.id in self.prompts else set() for e in self.pool.entries]
            holds = torch.tensor([[x.label in home for home in homes] for x in batch.examples])
            best_home = self.pool.ids[self.pool.route(batch.queries).where(holds, -1).argmax(1)]
            entries = torch.where(holds.any(1), best_home, entries)
        slots = [[self.prompts[entry]] for entry in entries.tolist()]
        features = torch.cat(read_features(reader, batch.tokens, slots))
        return Memory.of(batch.examples, entries, batch.queries, features)

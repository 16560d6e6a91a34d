"""Which pool entry takes each image of a task."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from coen.backbone.forward import PromptEncoder
from coen.backbone.prompts import prompted_features
from coen.embeddings.bank import EmbeddingBank
from coen.heads.pool import Pool, Prompts
from coen.task import Batch


@dataclass(frozen=True)
class EntryAssignment:
    """Sends an image to `destination`, unless an entry of `pool` already has its label.

    Only entries named in `prompts` count. Among several, the router decides.
    """

    destination: int
    prompts: Prompts
    pool: Pool | None = None

    def embed(self, prompt_encoder: PromptEncoder, batches: Iterable[Batch]) -> list[EmbeddingBank]:
        """Returns each batch's embeddings, with each image's feature under its entry's prompt."""
        return [self._embed(prompt_encoder, batch) for batch in batches]

    def _embed(self, prompt_encoder: PromptEncoder, batch: Batch) -> EmbeddingBank:
        entries = torch.full((len(batch.examples),), self.destination)
        if self.pool:
            labels_of = [
                set(e.labels) if e.id in self.prompts else set() for e in self.pool.entries
            ]
            holds = torch.tensor(
                [[x.label in labels for labels in labels_of] for x in batch.examples]
            )
            likeliest = self.pool.ids[
                self.pool.route(batch.queries).entries.where(holds, -1).argmax(1)
            ]
            entries = torch.where(holds.any(1), likeliest, entries)
        slots = [[self.prompts[entry]] for entry in entries.tolist()]
        features = torch.cat(prompted_features(prompt_encoder, batch.tokens, slots))
        return EmbeddingBank.of(
            batch.examples, entries, batch.queries, features, batch.tokens.summaries
        )

"""The embeddings and prompts of a version, from which its heads and its report are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import group_near_duplicates
from coen.embeddings.shards import StoredBank
from coen.heads.pool import Pool
from coen.store.examples import Example
from coen.store.records import Files

UNPROMPTED = 0
"""The id of the one entry that has no prompt. It holds tasks too small to train on."""


@dataclass(frozen=True)
class ModelState:
    bank: EmbeddingBank
    prompts: Mapping[int, Tensor]

    def adding(self, added: EmbeddingBank, prompts: Mapping[int, Tensor]) -> ModelState:
        """Adds images and prompts. An image that is already held is replaced."""
        again = self.bank.among(added.examples)
        # A corrected image that only moves to another entry keeps its override.
        overridden = set(self.bank[again & self.bank.overridden].examples)
        added = replace(added, overridden=added.overridden | added.mask(overridden.__contains__))
        kept = self.bank[~again]
        labels = {example.label for example in added.examples}
        peers = kept[kept.mask(lambda held: held.label in labels)]
        both = EmbeddingBank.join([peers, added])
        groups = group_near_duplicates(both.examples, both.queries, peers.groups)[len(peers) :]
        bank = EmbeddingBank.join([kept, replace(added, groups=groups)])
        return ModelState(bank, {**self.prompts, **prompts})

    def adopting(self, other: ModelState, mask: Tensor) -> ModelState:
        """Adds the masked images of another version, with the prompts of their entries."""
        taken, prompts = other.bank[mask], dict(self.prompts)
        entries = taken.entries.clone()
        for theirs in sorted(set(taken.entries.tolist()) - {UNPROMPTED}):
            prompt = other.prompts[theirs]
            same = (ours for ours, own in prompts.items() if torch.equal(own, prompt))
            ours = next(same, max(prompts, default=UNPROMPTED) + 1)
            prompts[ours], entries[taken.entries == theirs] = prompt, ours
        return self.adding(replace(taken, entries=entries), prompts)

    def without(self, mask: Tensor) -> ModelState:
        return replace(self, bank=self.bank[~mask])

    def replacing(self, examples: Sequence[Example]) -> ModelState:
        """Drops every other image of the labels that `examples` have."""
        labels = {example.label for example in examples}
        theirs = self.bank.mask(lambda held: held.label in labels)
        return self.without(theirs & ~self.bank.among(examples))

    def confirming(self, examples: Sequence[Example]) -> ModelState:
        """Gives images that are already held to the task that sent them again, to drop or apply."""
        if not examples:
            return self
        tasks = {example.sha256: example.task for example in examples}
        held = [
            x._replace(task=tasks[x.sha256]) if x.sha256 in tasks else x for x in self.bank.examples
        ]
        return replace(self, bank=replace(self.bank, examples=held))

    def with_overrides(self, examples: Sequence[Example]) -> ModelState:
        overridden = self.bank.overridden | self.bank.among(examples)
        return replace(self, bank=replace(self.bank, overridden=overridden))


@dataclass(frozen=True)
class StoredState:
    """A version's state, and what the next version can reuse of it."""

    state: ModelState
    files: Files
    stored_bank: StoredBank
    pool: Pool | None

    @staticmethod
    def empty(width: int) -> StoredState:
        bank = EmbeddingBank.empty(width)
        return StoredState(ModelState(bank, {}), {}, StoredBank(bank, {}), None)

    @staticmethod
    def from_files(files: Files) -> StoredState:
        pool, stored_bank = Pool.from_files(files), StoredBank.from_files(files)
        prompts = {e.id: e.prompt for e in pool.entries if e.prompt is not None}
        return StoredState(ModelState(stored_bank.bank, prompts), files, stored_bank, pool)

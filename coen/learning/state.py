"""The embeddings and prompts of a version, from which its heads and its report are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import group_near_duplicates
from coen.evaluation.assessment import assess, old_confidence
from coen.evaluation.cross_validation import cross_validate
from coen.heads.pool import Pool, fit_pool, with_kernel_heads
from coen.heads.predictor import PoolPredictor
from coen.recipe import FitResult
from coen.store.examples import Example, dropped_file, fingerprint, read_dropped
from coen.store.records import Files
from coen_schema.report import Dropped

UNPROMPTED = 0
"""The id of the one entry that has no prompt. It holds tasks too small to train on."""


@dataclass(frozen=True)
class ModelState:
    bank: EmbeddingBank
    prompts: Mapping[int, Tensor]
    dropped: frozenset[str]
    """Fingerprints of the images that this version or an ancestor dropped, for a purge to find."""
    pool: Pool | None = None
    """That of the version which was loaded. It does not follow changes to the bank."""

    @staticmethod
    def empty(width: int) -> ModelState:
        return ModelState(EmbeddingBank.empty(width), {}, frozenset())

    @staticmethod
    def from_files(files: Files) -> ModelState:
        pool = Pool.from_files(files)
        prompts = {e.id: e.prompt for e in pool.entries if e.prompt is not None}
        return ModelState(EmbeddingBank.from_files(files), prompts, read_dropped(files), pool)

    def adding(self, added: EmbeddingBank, prompts: Mapping[int, Tensor]) -> ModelState:
        """Adds images and prompts. An image that is already held is replaced."""
        again = self.bank.among(added.examples)
        # A corrected image that only moves to another entry keeps its override.
        overridden = set(self.bank[again & self.bank.overridden].examples)
        added = replace(added, overridden=added.overridden | added.mask(overridden.__contains__))
        kept = self.bank[~again]
        bank = EmbeddingBank.join([kept, added])
        groups = group_near_duplicates(bank.examples, bank.queries, kept.groups)
        return ModelState(replace(bank, groups=groups), {**self.prompts, **prompts}, self.dropped)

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

    def with_overrides(self, examples: Sequence[Example]) -> ModelState:
        overridden = self.bank.overridden | self.bank.among(examples)
        return replace(self, bank=replace(self.bank, overridden=overridden))

    def refit(self, parent: ModelState) -> FitResult:
        """Fits the heads and cross-validates them."""
        bank = self.bank
        pool, out_of_fold = fit_pool(bank, self.prompts)
        oof = cross_validate(bank, out_of_fold, parent.bank)
        familiarity = torch.maximum(oof.own_cosine, oof.other_cosine)[oof.evaluable]
        pool = with_kernel_heads(pool, bank, parent.pool)
        predictor = PoolPredictor.fit(pool, bank, familiarity)

        gone = parent.bank[~parent.bank.among(bank.examples)]
        dropped = self.dropped | set(map(fingerprint, gone.examples))
        dropped -= set(map(fingerprint, bank.examples)) if dropped else set()
        shaped = sorted(set(gone.entries[gone.trained_on].tolist()) & set(pool.ids.tolist()))
        return FitResult(
            predictor.to_files() | bank.to_files() | dropped_file(dropped),
            assess(bank, pool, oof, {example.label for example in parent.bank.examples}),
            old_confidence(oof),
            Dropped(images=len(gone), prompts=shaped) if len(gone) else None,
        )

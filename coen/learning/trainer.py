"""Learning one task: running ToP, and then joining a pool entry or training a new one."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from coen import equations
from coen.backbone.forward import PromptEncoder
from coen.embeddings.bank import EmbeddingBank, number_labels
from coen.embeddings.holdout import VALIDATION_FOLD, group_near_duplicates, held_out
from coen.embeddings.vectors import class_means
from coen.heads.pool import Pool
from coen.learning import top
from coen.learning.assignment import EntryAssignment
from coen.learning.prompt_training import train_prompt
from coen.learning.settings import Settings
from coen.learning.state import UNPROMPTED
from coen.learning.token_cache import TokenCache
from coen.learning.token_set import TokenSet
from coen.progress import Progress
from coen.store.examples import Example
from coen_schema.report import Enhancement, Outcome, Transfer

RETRAIN_GROWTH = 1.2
"""An open entry is retrained once it has this many times the images that its prompt saw."""
_TOP_IS_OFF = Transfer(passed=None, reason="The settings turn it off.")


class Assigned(NamedTuple):
    outcome: Outcome
    assignment: EntryAssignment
    """For the task's images beyond the sample."""
    embedded: EmbeddingBank
    """The sample, and any earlier images that moved with it."""


class TaskTrainer:
    """Decides which entry takes a task's images, and trains a prompt if it needs a new one.

    An entry is open while the token cache holds all its images. It can then be retrained, as a new
    entry that replaces it.
    """

    def __init__(
        self,
        prompt_encoder: PromptEncoder,
        settings: Settings,
        token_cache: TokenCache,
        bank: EmbeddingBank,
        pool: Pool | None,
        progress: Progress,
    ) -> None:
        self.prompt_encoder, self.settings, self.token_cache = prompt_encoder, settings, token_cache
        self.bank, self.pool, self.progress = bank, pool, progress
        # An entry whose images are all being replaced is as good as gone, but for its id.
        held = set(bank.entries.tolist())
        self.entries = [entry for entry in (pool.entries if pool else ()) if entry.id in held]
        self.last_id = int(pool.ids.max()) if pool else UNPROMPTED
        self.trained = {e.id: e.prompt for e in self.entries if e.prompt is not None}
        self.open = set(self.trained) - set(bank.entries[~self._is_cached(bank)].tolist())
        self.generator = torch.Generator().manual_seed(settings.seed + len(bank))

    def run(self, sample: TokenSet) -> Assigned:
        """Learns from `sample`, which is the task or, of a large one, the first images."""
        if self.settings.pool == "no-prompts":
            return self._join(sample, UNPROMPTED, _TOP_IS_OFF)
        if self.settings.pool == "one-prompt" and self.trained:
            return self._join(sample, min(self.trained), _TOP_IS_OFF)
        if not self._can_test(sample.examples):
            return self._cache_open_entries(sample, self._assign_small(sample))

        is_narrow = len(number_labels(sample.examples)[0]) <= self.settings.narrow_labels
        earlier = self._cached_in(UNPROMPTED, sample)
        if earlier and top.key_distance(sample, earlier) <= 1:
            sample = self.token_cache.get(earlier.examples) + sample
        assigned = self._test_and_train(sample)
        if is_narrow:
            return self._cache_open_entries(sample, assigned)
        closed = self.bank[torch.isin(self.bank.entries, assigned.embedded.entries)]
        self.token_cache.discard(closed.examples + assigned.embedded.examples)
        return assigned

    def could_have_joined(
        self, earlier: EmbeddingBank, sample: TokenSet, outcome: Outcome, embedded: EmbeddingBank
    ) -> Tensor:
        """Returns a mask of the earlier images that, if cached, could have trained with these."""
        entries = set(embedded.entries.tolist())
        for entry_id in {UNPROMPTED, outcome.transfer.matched_entry or UNPROMPTED} - entries:
            if len(own := earlier.of_entry(entry_id)) and top.key_distance(own, sample) <= 1:
                entries.add(entry_id)
        return torch.isin(earlier.entries, torch.tensor(sorted(entries)))

    def _assign_small(self, sample: TokenSet) -> Assigned:
        """Joins a near entry, or else the unprompted one, which trains once it has enough."""
        matched = self._match(sample)
        if matched is None or top.key_distance(self.bank.of_entry(matched), sample) > 1:
            matched = UNPROMPTED
        reason = "The task has too few images or labels to test."
        assigned = self._join(sample, matched, Transfer(passed=None, reason=reason))
        embedded, earlier = assigned.embedded, self._cached_in(UNPROMPTED, sample)
        unprompted = embedded.entries == UNPROMPTED
        self.token_cache.add(sample[unprompted])
        pooled = [
            x for x in earlier.examples + embedded[unprompted].examples if x in self.token_cache
        ]
        if not (unprompted.any() and self._can_test(pooled)):
            return self._retrain_if_outgrown(sample, assigned)
        outcome, assignment, moved = self._test_and_train(self.token_cache.get(pooled))
        rest = sample[unprompted & ~embedded.among(pooled)]
        parts = [
            moved,
            *assignment.embed(self.prompt_encoder, rest.batches()),
            embedded[~unprompted],
        ]
        return Assigned(outcome, assignment, EmbeddingBank.join(parts))

    def _test_and_train(self, sample: TokenSet) -> Assigned:
        """Runs ToP. On a pass the task joins the pool, and on a fail it trains a new entry."""
        start = self._fresh_prompt()
        if self.settings.pool == "every-task":
            return self._add_entry(sample, start, Outcome(transfer=_TOP_IS_OFF))
        if (matched := self._match(sample)) is None:
            result = Transfer(passed=None, reason="The pool has no trained prompt to test yet.")
            return self._add_entry(sample, start, Outcome(transfer=result))

        def fresh_features(training: Tensor) -> Tensor:
            prompt = self._train(sample, training, start, self.settings.trial_steps, "checking ToP")
            return torch.cat(
                [self.prompt_encoder.features(x.tokens, prompt).cpu() for x in sample.batches()]
            )

        self.progress.expect(self.settings.trial_steps + self._steps(sample))
        assignment = EntryAssignment(matched, self.trained, self.pool)
        joined = EmbeddingBank.join(assignment.embed(self.prompt_encoder, sample.batches()))
        outcome = Outcome(transfer=top.check(self.bank, joined, fresh_features))
        self.progress.expect(-self._steps(sample))
        if outcome.transfer.passed:
            return self._retrain_if_outgrown(sample, Assigned(outcome, assignment, joined))
        if self.settings.enhance:
            _, targets = number_labels(sample.examples)
            start, outcome.enhancement = self._enhance(class_means(sample.queries, targets))
        if matched in self.open and (outcome.transfer.key_distance or 0) <= 1:
            sample = self.token_cache.get(self._cached_in(matched, sample).examples) + sample
        return self._add_entry(sample, start, outcome)

    def _join(self, sample: TokenSet, entry_id: int, result: Transfer) -> Assigned:
        assignment = EntryAssignment(entry_id, {UNPROMPTED: None, **self.trained}, self.pool)
        embedded = EmbeddingBank.join(assignment.embed(self.prompt_encoder, sample.batches()))
        result = result.model_copy(update={"matched_entry": int(embedded.entries.mode()[0])})
        return Assigned(Outcome(transfer=result), assignment, embedded)

    def _retrain_if_outgrown(self, sample: TokenSet, assigned: Assigned) -> Assigned:
        """Retrains the task's entry on all its images, if it is open and has grown enough."""
        entry_id = int(assigned.embedded.entries.mode()[0])
        if entry_id not in self.open:
            return assigned
        earlier, inside = self._cached_in(entry_id, sample), assigned.embedded.entries == entry_id
        union = self.token_cache.get(earlier.examples) + sample[inside]
        is_outgrown = _training_mask(union).sum() >= RETRAIN_GROWTH * earlier.trained_on.sum()
        if not (is_outgrown and self._can_test(union.examples)):
            return assigned
        outcome, assignment, moved = self._add_entry(union, self._fresh_prompt(), assigned.outcome)
        return Assigned(
            outcome, assignment, EmbeddingBank.join([moved, assigned.embedded[~inside]])
        )

    def _add_entry(self, sample: TokenSet, start: Tensor, outcome: Outcome) -> Assigned:
        trained_on = _training_mask(sample)
        self.progress.expect(steps := self._steps(sample))
        entry_id = self.last_id = self.last_id + 1
        self.trained[entry_id] = self._train(sample, trained_on, start, steps, "training a prompt")
        self.open.add(entry_id)
        assignment = EntryAssignment(entry_id, self.trained)
        embedded = EmbeddingBank.join(assignment.embed(self.prompt_encoder, sample.batches()))
        outcome = outcome.model_copy(update={"trained_entry": entry_id})
        return Assigned(outcome, assignment, replace(embedded, trained_on=trained_on))

    def _train(
        self, sample: TokenSet, mask: Tensor, start: Tensor, steps: int, stage: str
    ) -> Tensor:
        def on_step() -> None:
            self.progress.advance(stage, 1)

        return train_prompt(
            self.prompt_encoder, sample[mask], start, steps, self.generator, on_step
        )

    def _steps(self, sample: TokenSet) -> int:
        return self.settings.steps(len(sample.examples))

    def _fresh_prompt(self) -> Tensor:
        return self.prompt_encoder.fresh_prompt(self.settings.prompt_length, self.generator)

    def _enhance(self, class_queries: Tensor) -> tuple[Tensor, Enhancement]:
        """Returns the merged prompt. No merged key is needed: an entry's key is its mean query."""
        keys = torch.stack([entry.key for entry in self.entries if entry.id in self.trained])
        w = equations.relevance(keys, class_queries)
        rho, shares = equations.least_relevant(w, self.settings.h)
        sources = torch.tensor(list(self.trained))[rho].tolist()
        prompt = equations.enhance(torch.stack(list(self.trained.values())), rho, shares)
        return prompt, Enhancement(sources=sources, weights=shares.tolist())

    def _can_test(self, examples: list[Example]) -> bool:
        """Whether at least two labels have images to train on and to hold out."""
        counts = Counter(example.label for example in examples).values()
        return len(examples) >= self.settings.min_images and sum(n >= 3 for n in counts) >= 2

    def _match(self, sample: TokenSet) -> int | None:
        """Returns the prompted entry to which the router gives most of the task's probability."""
        if not (self.pool and self.trained):
            return None
        is_trained = torch.isin(self.pool.ids, torch.tensor(list(self.trained)))
        mass = self.pool.route(sample.queries).entries.sum(0).where(is_trained, -1)
        return int(self.pool.ids[mass.argmax()])

    def _cache_open_entries(self, sample: TokenSet, assigned: Assigned) -> Assigned:
        """Caches the tokens of images in open or unprompted entries, and discards the rest."""
        embedded = assigned.embedded
        stays = torch.isin(embedded.entries, torch.tensor([UNPROMPTED, *self.open]))
        self.token_cache.discard(embedded[~stays].examples)
        staying = set(embedded[stays].examples)
        self.token_cache.add(sample[torch.tensor([x in staying for x in sample.examples])])
        return assigned

    def _is_cached(self, bank: EmbeddingBank) -> Tensor:
        return bank.mask(self.token_cache.__contains__)

    def _cached_in(self, entry_id: int, sample: TokenSet) -> EmbeddingBank:
        """Returns the entry's images from earlier tasks whose tokens are cached."""
        earlier = self.bank.of_entry(entry_id)
        return earlier[self._is_cached(earlier) & ~earlier.among(sample.examples)]


def _training_mask(sample: TokenSet) -> Tensor:
    """Returns a mask of all but the validation fold, which the report and calibration need."""
    groups = group_near_duplicates(sample.examples, sample.queries)
    return ~held_out(sample.examples, groups, VALIDATION_FOLD)

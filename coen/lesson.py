"""The default recipe's learning of one task: ToP, enhancement, and where the images go."""

from collections import Counter
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from coen import equations, transfer
from coen.head import class_means
from coen.holdout import VALIDATION_FOLD, group_near_duplicates, held_out
from coen.knowledge import UNPROMPTED
from coen.memory import Example, Memory, number_labels
from coen.placement import Placement
from coen.pool import Pool
from coen.progress import Progress
from coen.prompt import Reader
from coen.recipe import RecipeSettings
from coen.report import Enhancement, Outcome, Transfer
from coen.sample import Sample
from coen.training import BATCH_SIZE, MIN_STEPS, train_prompt
from coen.waiting import WaitingRoom

OUTGROWN = 1.2
"""The images that an open entry could train on, over those that its prompt was trained on."""
_TOP_IS_OFF = Transfer(passed=None, reason="The settings turn it off.")


class Settings(RecipeSettings):
    h: PositiveInt = 2
    """How many entries enhancement merges."""
    prompt_length: PositiveInt = 10
    epochs: PositiveInt = 16
    min_steps: int = Field(default=100, ge=MIN_STEPS)
    max_steps: int = Field(default=500, ge=MIN_STEPS)
    trial_steps: int = Field(default=50, ge=MIN_STEPS)
    """The short fit of ToP's fresh prompt."""
    min_images: NonNegativeInt = 40
    """A task with fewer is too small to test or to train on."""
    narrow_labels: NonNegativeInt = 3
    """A task with no more labels teaches a prompt too little for it to last."""
    correction_images: NonNegativeInt = 16
    """A task of at most this many is a correction: its very images get the labels it gave."""
    token_cache_bytes: PositiveInt = 3 * 2**30
    """A larger task trains on a sample of this size."""
    pool: Literal["top", "no-prompts", "one-prompt", "every-task"] = "top"
    """When the pool grows. All but `top` are ablations."""
    enhance: bool = True
    """Without it, a new entry starts from a fresh prompt."""


class Placed(NamedTuple):
    outcome: Outcome
    placement: Placement
    """For the task's images beyond the sample."""
    embedded: Memory
    """The sample, and any earlier images that moved with it."""


class Lesson:
    """One task, on top of one version.

    An entry is open while the tokens of all its images wait. A new entry can then take its place.
    """

    def __init__(
        self,
        reader: Reader,
        settings: Settings,
        waiting: WaitingRoom,
        memory: Memory,
        pool: Pool | None,
        progress: Progress,
    ) -> None:
        self.reader, self.settings, self.waiting = reader, settings, waiting
        self.memory, self.pool, self.progress = memory, pool, progress
        self.entries = pool.entries if pool else ()
        self.trained = {e.id: e.prompt for e in self.entries if e.prompt is not None}
        self.open = set(self.trained) - set(memory.entries[~self._waits(memory)].tolist())
        self.generator = torch.Generator().manual_seed(settings.seed + len(memory))

    def study(self, sample: Sample) -> Placed:
        if self.settings.pool == "no-prompts":
            return self._join(sample, UNPROMPTED, _TOP_IS_OFF)
        if self.settings.pool == "one-prompt" and self.trained:
            return self._join(sample, min(self.trained), _TOP_IS_OFF)
        if not self._can_test(sample.examples):
            return self._keeping_open(sample, self._place_small(sample))

        is_narrow = len(number_labels(sample.examples)[0]) <= self.settings.narrow_labels
        earlier = self._waiting_in(UNPROMPTED, sample)
        if earlier and transfer.key_distance(sample, earlier) <= 1:
            sample = self.waiting.recall(earlier.examples) + sample
        placed = self._test_and_train(sample)
        if is_narrow:
            return self._keeping_open(sample, placed)
        closed = self.memory[torch.isin(self.memory.entries, placed.embedded.entries)]
        self.waiting.dismiss(closed.examples + placed.embedded.examples)
        return placed

    def _place_small(self, sample: Sample) -> Placed:
        matched = self._match(sample)
        if matched is None or transfer.key_distance(self.memory.of_entry(matched), sample) > 1:
            matched = UNPROMPTED
        reason = "The task has too few images or labels to test."
        placed = self._join(sample, matched, Transfer(passed=None, reason=reason))
        embedded, earlier = placed.embedded, self._waiting_in(UNPROMPTED, sample)
        unprompted = embedded.entries == UNPROMPTED
        self.waiting.admit(sample[unprompted])
        pooled = [x for x in earlier.examples + embedded[unprompted].examples if x in self.waiting]
        if not (unprompted.any() and self._can_test(pooled)):
            return self._renewed(sample, placed)
        outcome, placement, moved = self._test_and_train(self.waiting.recall(pooled))
        rest = sample[unprompted & ~embedded.among(pooled)]
        parts = [moved, *placement.embed(self.reader, rest.batches()), embedded[~unprompted]]
        return Placed(outcome, placement, Memory.join(parts))

    def _test_and_train(self, sample: Sample) -> Placed:
        """ToP passes, and the task joins the pool; or it fails, and an enhanced entry trains."""
        start = self._fresh_prompt()
        if self.settings.pool == "every-task":
            return self._add_entry(sample, start, Outcome(transfer=_TOP_IS_OFF))
        if (matched := self._match(sample)) is None:
            result = Transfer(passed=None, reason="The pool has no trained prompt to test yet.")
            return self._add_entry(sample, start, Outcome(transfer=result))

        def fresh_features(training: Tensor) -> Tensor:
            prompt = self._train(sample, training, start, self.settings.trial_steps, "checking ToP")
            return torch.cat([self.reader.features(x.tokens, prompt).cpu() for x in sample.batches()])

        self.progress.expect(self.settings.trial_steps + self._steps(sample))
        placement = Placement(matched, self.trained, self.pool)
        joined = Memory.join(placement.embed(self.reader, sample.batches()))
        outcome = Outcome(transfer=transfer.check(self.memory, joined, fresh_features))
        self.progress.expect(-self._steps(sample))
        if outcome.transfer.passed:
            return self._renewed(sample, Placed(outcome, placement, joined))
        if self.settings.enhance:
            _, targets = number_labels(sample.examples)
            start, outcome.enhancement = self._enhance(class_means(sample.queries, targets))
        if matched in self.open and (outcome.transfer.key_distance or 0) <= 1:
            sample = self.waiting.recall(self._waiting_in(matched, sample).examples) + sample
        return self._add_entry(sample, start, outcome)

    def _join(self, sample: Sample, entry_id: int, result: Transfer) -> Placed:
        placement = Placement(entry_id, {UNPROMPTED: None, **self.trained}, self.pool)
        embedded = Memory.join(placement.embed(self.reader, sample.batches()))
        result = result.model_copy(update={"matched_entry": int(embedded.entries.mode()[0])})
        return Placed(Outcome(transfer=result), placement, embedded)

    def _renewed(self, sample: Sample, placed: Placed) -> Placed:
        """Where the task makes an open entry outgrow its prompt, a new one takes all its images."""
        entry_id = int(placed.embedded.entries.mode()[0])
        if entry_id not in self.open:
            return placed
        earlier, inside = self._waiting_in(entry_id, sample), placed.embedded.entries == entry_id
        union = self.waiting.recall(earlier.examples) + sample[inside]
        is_outgrown = _to_train_on(union).sum() >= OUTGROWN * earlier.trained_on.sum()
        if not (is_outgrown and self._can_test(union.examples)):
            return placed
        outcome, placement, moved = self._add_entry(union, self._fresh_prompt(), placed.outcome)
        return Placed(outcome, placement, Memory.join([moved, placed.embedded[~inside]]))

    def _add_entry(self, sample: Sample, start: Tensor, outcome: Outcome) -> Placed:
        trained_on = _to_train_on(sample)
        self.progress.expect(steps := self._steps(sample))
        entry_id = max(self.trained, default=UNPROMPTED) + 1
        self.trained[entry_id] = self._train(sample, trained_on, start, steps, "training a prompt")
        self.open.add(entry_id)
        placement = Placement(entry_id, self.trained)
        embedded = Memory.join(placement.embed(self.reader, sample.batches()))
        outcome = outcome.model_copy(update={"trained_entry": entry_id})
        return Placed(outcome, placement, replace(embedded, trained_on=trained_on))

    def _train(self, sample: Sample, mask: Tensor, start: Tensor, steps: int, stage: str) -> Tensor:
        def on_step() -> None:
            self.progress.advance(stage, 1)

        return train_prompt(self.reader, sample[mask], start, steps, self.generator, on_step)

    def _steps(self, sample: Sample) -> int:
        steps = self.settings.epochs * len(sample.examples) // BATCH_SIZE
        return min(max(steps, self.settings.min_steps), self.settings.max_steps)

    def _fresh_prompt(self) -> Tensor:
        return self.reader.fresh_prompt(self.settings.prompt_length, self.generator)

    def _enhance(self, class_queries: Tensor) -> tuple[Tensor, Enhancement]:
        """The merged prompt. A merged key has no use here: an entry's key is its mean query."""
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

    def _match(self, sample: Sample) -> int | None:
        """The trained entry that gets most of the task's routing mass."""
        if not (self.pool and self.trained):
            return None
        mass = self.pool.route(sample.queries).sum(0).where(self.pool.ids != UNPROMPTED, -1)
        return int(self.pool.ids[mass.argmax()])

    def _keeping_open(self, sample: Sample, placed: Placed) -> Placed:
        embedded = placed.embedded
        stays = torch.isin(embedded.entries, torch.tensor([UNPROMPTED, *self.open]))
        self.waiting.dismiss(embedded[~stays].examples)
        staying = set(embedded[stays].examples)
        self.waiting.admit(sample[torch.tensor([x in staying for x in sample.examples])])
        return placed

    def _waits(self, memory: Memory) -> Tensor:
        return memory.mask(self.waiting.__contains__)

    def _waiting_in(self, entry_id: int, sample: Sample) -> Memory:
        """The entry's images from earlier tasks whose tokens are at hand."""
        earlier = self.memory.of_entry(entry_id)
        return earlier[self._waits(earlier) & ~earlier.among(sample.examples)]


def _to_train_on(sample: Sample) -> Tensor:
    """One fold stays out of training, for the report and the temperature to be judged on."""
    groups = group_near_duplicates(sample.examples, sample.queries)
    return ~held_out(sample.examples, groups, VALIDATION_FOLD)

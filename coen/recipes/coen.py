"""The default recipe: read-only prompts, the ToP check, enhancement and closed-form heads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from coen import equations, transfer
from coen.backbone import Backbone
from coen.classifier import PoolClassifier
from coen.duplicates import group_near_duplicates
from coen.head import FOLDS, class_means, held_out
from coen.knowledge import UNPROMPTED, Knowledge
from coen.memory import Example, Memory, number_labels
from coen.placement import Placement
from coen.pool import Pool
from coen.recipe import Files, Learnt, RecipeSettings
from coen.report import Enhancement, Outcome, Transfer
from coen.task import Batch, Task
from coen.training import BATCH_SIZE, MIN_STEPS, train_prompt
from coen.waiting import WaitingRoom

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
    correction_images: NonNegativeInt = 16
    """A task of at most this many is a correction: its very images get the labels it gave."""
    token_cache_bytes: PositiveInt = 2 * 2**30
    """A larger task trains on a sample of this size."""
    pool: Literal["top", "no-prompts", "one-prompt", "every-task"] = "top"
    """When the pool grows. All but `top` are ablations."""
    enhance: bool = True
    """Without it, a new entry starts from a fresh prompt."""


class Coen:
    settings = Settings()
    keeps_embeddings = True

    def __init__(self, backbone: Backbone) -> None:
        self.reader = backbone.reader
        self.waiting = WaitingRoom()

    def load(self, files: Files) -> PoolClassifier:
        return PoolClassifier.from_files(files)

    def learn(self, parent: Files | None, task: Task) -> tuple[Learnt, Outcome]:
        before = Knowledge.from_files(parent) if parent else Knowledge.empty(self.reader.width)
        lesson = _Lesson(self, before.memory, Pool.from_files(parent) if parent else None, task)
        outcome = Outcome(transfer=Transfer(passed=None, reason="The task holds no new image."))
        after, batches = before, task.batches()
        if sample := self._sample(batches):
            outcome, placement, embedded = lesson.study(sample)
            added = [embedded, *(placement.embed(self.reader, batch) for batch in batches)]
            after = after.adding(Memory.join(added), lesson.trained)
        task.progress.advance("fitting heads")
        if task.replace:
            after = after.replacing(task.usable)
        if len(task.usable) <= self.settings.correction_images:
            after = after.pinning(task.usable)
        return after.settle(before), outcome

    def _sample(self, batches: Iterator[Batch]) -> Batch | None:
        """The task's first images, as many as the token cache holds."""
        taken, size = [], 0
        while size < self.settings.token_cache_bytes and (batch := next(batches, None)):
            taken.append(batch)
            size += sum(patches.nbytes for patches in batch.tokens.patches)
        return Batch.join(taken) if taken else None


class _Lesson:
    """The learning of one task, on top of one version."""

    def __init__(self, recipe: Coen, memory: Memory, pool: Pool | None, task: Task) -> None:
        self.reader, self.settings, self.waiting = recipe.reader, recipe.settings, recipe.waiting
        self.memory, self.pool, self.progress = memory, pool, task.progress
        self.entries = self.pool.entries if self.pool else ()
        self.trained = {e.id: e.prompt for e in self.entries if e.prompt is not None}
        self.generator = torch.Generator().manual_seed(self.settings.seed + len(self.memory))

    def study(self, sample: Batch) -> tuple[Outcome, Placement, Memory]:
        """Settles where the task's images go, and embeds the sample there."""
        if self.settings.pool == "no-prompts":
            return self._ablated(sample, UNPROMPTED)
        if self.settings.pool == "one-prompt" and self.trained:
            return self._ablated(sample, min(self.trained))
        earlier = self._still_waiting(sample)
        if self._can_test(sample.examples):
            if earlier and transfer.key_distance(sample, earlier) <= 1:
                sample = Batch.join([*self.waiting.recall(earlier.examples), sample])
            return self._test_and_train(sample)

        matched = self._match(sample)
        if matched is None or transfer.key_distance(self.memory.of_entry(matched), sample) > 1:
            matched = UNPROMPTED
        placement = Placement(matched, {UNPROMPTED: None, **self.trained}, self.pool)
        embedded = placement.embed(self.reader, sample)
        unprompted = embedded.entries == UNPROMPTED
        self.waiting.admit(sample, unprompted)
        pooled = [x for x in earlier.examples + embedded[unprompted].examples if x in self.waiting]
        if unprompted.any() and self._can_test(pooled):
            outcome, placement, moved = self._test_and_train(
                Batch.join(self.waiting.recall(pooled))
            )
            rest = placement.embed(self.reader, sample)[unprompted & ~embedded.among(pooled)]
            return outcome, placement, Memory.join([moved, rest, embedded[~unprompted]])
        reason = "The task has too few images or labels to test."
        result = Transfer(passed=None, reason=reason, matched_entry=int(embedded.entries.mode()[0]))
        return Outcome(transfer=result), placement, embedded

    def _ablated(self, sample: Batch, entry_id: int) -> tuple[Outcome, Placement, Memory]:
        placement = Placement(entry_id, {UNPROMPTED: None, **self.trained})
        return Outcome(transfer=_TOP_IS_OFF), placement, placement.embed(self.reader, sample)

    def _test_and_train(self, sample: Batch) -> tuple[Outcome, Placement, Memory]:
        """ToP passes, and the task joins the pool; or it fails, and an enhanced entry trains."""
        settings = self.settings
        _, targets = number_labels(sample.examples)
        steps = settings.epochs * len(targets) // BATCH_SIZE
        steps = min(max(steps, settings.min_steps), settings.max_steps)
        self.waiting.dismiss(sample.examples)
        self.progress.expect(steps + (settings.trial_steps if self.trained else 0))
        train = partial(
            train_prompt,
            self.reader,
            sample.tokens,
            targets,
            generator=self.generator,
            progress=self.progress,
        )
        start = self.reader.fresh_prompt(settings.prompt_length, self.generator)
        result = Transfer(passed=None, reason="The pool has no trained prompt to test yet.")
        enhancement = None

        if settings.pool == "every-task":
            result = _TOP_IS_OFF
        elif (matched := self._match(sample)) is not None:
            placement = Placement(matched, self.trained, self.pool)
            joined, held = placement.embed(self.reader, sample), held_out(targets)
            rows = (~held).nonzero()[:, 0]
            fresh = train(rows, start=start, steps=settings.trial_steps, stage="checking ToP")
            fresh_features = self.reader.features(sample.tokens, fresh).cpu()
            result = transfer.check(self.memory, joined, fresh_features, held)
            if result.passed:
                return Outcome(transfer=result), placement, joined
            if settings.enhance:
                start, enhancement = self._enhance(class_means(sample.queries, targets))

        # One fold stays out of training, for the report and the temperature to be judged on.
        groups = group_near_duplicates(sample.examples, sample.queries)
        trained_on = groups % FOLDS != FOLDS - 1
        rows = trained_on.nonzero()[:, 0]
        prompt = train(rows, start=start, steps=steps, stage="training a prompt")
        entry_id = max(self.trained, default=UNPROMPTED) + 1
        self.trained[entry_id] = prompt
        placement = Placement(entry_id, self.trained)
        outcome = Outcome(transfer=result, enhancement=enhancement, trained_entry=entry_id)
        embedded = replace(placement.embed(self.reader, sample), trained_on=trained_on)
        return outcome, placement, embedded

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

    def _match(self, sample: Batch) -> int | None:
        """The trained entry that gets most of the task's routing mass."""
        if not (self.pool and self.trained):
            return None
        mass = self.pool.route(sample.queries).sum(0).where(self.pool.ids != UNPROMPTED, -1)
        return int(self.pool.ids[mass.argmax()])

    def _still_waiting(self, sample: Batch) -> Memory:
        """The unprompted images of earlier tasks whose tokens are at hand."""
        earlier = self.memory.of_entry(UNPROMPTED)
        at_hand = [example for example in earlier.examples if example in self.waiting]
        return earlier[earlier.among(at_hand) & ~earlier.among(sample.examples)]


RECIPE = Coen

"""All that a version of the default recipe knows. Its heads and its report follow from it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from coen.assessment import assess, old_confidence
from coen.classifier import PoolClassifier
from coen.holdout import group_near_duplicates
from coen.expert import Expert
from coen.memory import Example, Memory
from coen.pool import Pool, fit_pool, with_experts
from coen.recipe import Files, Learnt
from coen.report import Dropped
from coen.store.records import Record
from coen.trial import run_trial

UNPROMPTED = 0
"""The id of the one entry that has no prompt. It holds what is too little to train on."""


class _DroppedRecord(Record):
    fingerprints: list[str]


@dataclass(frozen=True)
class Knowledge:
    memory: Memory
    prompts: Mapping[int, Tensor]
    dropped: frozenset[str]
    """Fingerprints of the images that this version or an ancestor dropped, for a purge to find."""
    experts: Mapping[int, Expert] = field(default_factory=dict)
    """As they were read from a version, by entry. They only save its child a refit."""

    @staticmethod
    def empty(width: int) -> "Knowledge":
        return Knowledge(Memory.empty(width), {}, frozenset())

    @staticmethod
    def from_files(files: Files) -> "Knowledge":
        entries = Pool.from_files(files).entries
        prompts = {e.id: e.prompt for e in entries if e.prompt is not None}
        experts = {e.id: e.expert for e in entries if e.expert}
        return Knowledge(Memory.from_files(files), prompts, read_dropped(files), experts)

    def adding(self, added: Memory, prompts: Mapping[int, Tensor]) -> "Knowledge":
        """An image that is added again replaces what was held of it."""
        again = self.memory.among(added.examples)
        # One that only moves under a prompt stays a correction.
        pinned = set(self.memory[again & self.memory.pinned].examples)
        added = replace(added, pinned=added.pinned | added.mask(pinned.__contains__))
        kept = self.memory[~again]
        memory = Memory.join([kept, added])
        groups = group_near_duplicates(memory.examples, memory.queries, kept.groups)
        return Knowledge(replace(memory, groups=groups), {**self.prompts, **prompts}, self.dropped)

    def adopting(self, other: "Knowledge", mask: Tensor) -> "Knowledge":
        """Takes in images of another version, with the prompts that they were read under."""
        taken, prompts = other.memory[mask], dict(self.prompts)
        entries = taken.entries.clone()
        for theirs in sorted(set(taken.entries.tolist()) - {UNPROMPTED}):
            prompt = other.prompts[theirs]
            same = (ours for ours, own in prompts.items() if torch.equal(own, prompt))
            ours = next(same, max(prompts, default=UNPROMPTED) + 1)
            prompts[ours], entries[taken.entries == theirs] = prompt, ours
        return self.adding(replace(taken, entries=entries), prompts)

    def without(self, mask: Tensor) -> "Knowledge":
        return replace(self, memory=self.memory[~mask])

    def replacing(self, examples: Sequence[Example]) -> "Knowledge":
        """Leaves the labels of `examples` no other images."""
        labels = {example.label for example in examples}
        theirs = self.memory.mask(lambda held: held.label in labels)
        return self.without(theirs & ~self.memory.among(examples))

    def pinning(self, examples: Sequence[Example]) -> "Knowledge":
        pinned = self.memory.pinned | self.memory.among(examples)
        return replace(self, memory=replace(self.memory, pinned=pinned))

    def settle(self, parent: "Knowledge") -> Learnt:
        """Fits the heads, and judges them."""
        memory = self.memory
        pool, without = fit_pool(memory, self.prompts)
        trial = run_trial(memory, without, parent.memory)
        familiarity = torch.maximum(trial.own_cosine, trial.other_cosine)[trial.possible]
        pool = with_experts(pool, memory, parent.experts)
        classifier = PoolClassifier.fit(pool, memory, familiarity)

        gone = parent.memory[~parent.memory.among(memory.examples)]
        dropped = self.dropped | set(map(fingerprint, gone.examples))
        dropped -= set(map(fingerprint, memory.examples)) if dropped else set()
        record = _DroppedRecord(fingerprints=sorted(dropped))
        shaped = sorted(set(gone.entries[gone.trained_on].tolist()) & set(pool.ids.tolist()))
        return Learnt(
            classifier.to_files() | memory.to_files() | {"dropped.json": record.to_bytes()},
            assess(memory, pool, trial, {example.label for example in parent.memory.examples}),
            old_confidence(trial),
            Dropped(images=len(gone), prompts=shaped) if len(gone) else None,
        )


def fingerprint(example: Example) -> str:
    """Recognises an image again, without being the hash by which others know it."""
    return hashlib.sha256(example.sha256.encode()).hexdigest()[:16]


def read_dropped(files: Files) -> frozenset[str]:
    if "dropped.json" not in files:  # A recipe that keeps no embeddings drops none.
        return frozenset()
    return frozenset(_DroppedRecord.from_bytes(files["dropped.json"]).fingerprints)

"""The prompt pool, and how it answers: P(label) = Σ_e P(e | query) · P(label | e, feature)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from coen.expert import Expert, fit_expert
from coen.head import Head, fit_head, unit
from coen.memory import Memory, number_labels
from coen.store.records import Record

ENTRIES_RUN = 2
"""How many entries, those with the most routing mass, read each image."""

Prompts = Mapping[int, Tensor | None]
"""By entry id. None is no prompt: the feature is the query."""


@dataclass(frozen=True)
class Entry:
    id: int
    key: Tensor
    """The mean of its images' unit queries: `[width]`."""
    prompt: Tensor | None
    labels: list[str]
    head: Head
    expert: Expert | None = None

    def probabilities(self, features: Tensor) -> Tensor:
        linear = self.head.probabilities(features)
        return self.expert.refined(linear, self.labels, features) if self.expert else linear


class _EntryRecord(BaseModel):
    id: int
    labels: list[str]
    has_prompt: bool


class _PoolRecord(Record):
    entries: list[_EntryRecord]


class Pool:
    """All that is needed to answer. It never changes; learning builds another."""

    def __init__(self, entries: Sequence[Entry], router: Head) -> None:
        """The router has a class for each (entry, label) pair, in the entries' order."""
        self.entries = entries
        self.router = router
        self.prompts: Prompts = {entry.id: entry.prompt for entry in entries}
        self.ids = torch.tensor([entry.id for entry in entries])
        self.labels = sorted({label for entry in entries for label in entry.labels})
        self.label_index = {label: index for index, label in enumerate(self.labels)}
        pairs = [(row, label) for row, entry in enumerate(entries) for label in entry.labels]
        self._pair_entry = torch.tensor([row for row, _ in pairs])
        self._pair_label = torch.tensor([self.label_index[label] for _, label in pairs])

    def route(self, queries: Tensor) -> Tensor:
        """P(e | query): `[images, entries]`."""
        return _sum_by(self.router.probabilities(queries.cpu()), self._pair_entry)

    def choose(self, queries: Tensor) -> Tensor:
        """The ids of the entries that are to read each image: `[images, slots]`."""
        return self._likeliest(self.route(queries))

    def _likeliest(self, mass: Tensor) -> Tensor:
        return self.ids[mass.topk(min(ENTRIES_RUN, len(self.entries))).indices]

    def mix(self, queries: Tensor, chosen: Tensor | None, features: Tensor) -> Tensor:
        """P(label), given `features` `[images, slots, width]` under the entries `chosen`.

        With None, they are the entries that `choose` gave.
        Within an entry that did not read an image, the router's own split of its mass stands.
        """
        joint = self.router.probabilities(queries.cpu())
        mass = _sum_by(joint, self._pair_entry)
        chosen = self._likeliest(mass) if chosen is None else chosen
        for row in torch.isin(self.ids, chosen).nonzero()[:, 0].tolist():
            entry = self.entries[row]
            images, slots = (chosen == entry.id).nonzero(as_tuple=True)
            within = entry.probabilities(features[images, slots])
            pairs = (self._pair_entry == row).nonzero()[:, 0]
            joint[images[:, None], pairs] = mass[images, row, None] * within
        return _sum_by(joint, self._pair_label)

    def to_files(self) -> dict[str, bytes]:
        records = [
            _EntryRecord(id=entry.id, labels=entry.labels, has_prompt=entry.prompt is not None)
            for entry in self.entries
        ]
        files = {
            "pool.json": _PoolRecord(entries=records).to_bytes(),
            "router.safetensors": self.router.to_bytes(),
            "keys.safetensors": _pack(torch.stack([entry.key for entry in self.entries])),
        }
        for entry in self.entries:
            files[f"heads/{entry.id}.safetensors"] = entry.head.to_bytes()
            if entry.prompt is not None:
                files[f"prompts/{entry.id}.safetensors"] = _pack(entry.prompt)
            if entry.expert:
                files |= entry.expert.to_files(entry.id)
        return files

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Pool":
        records = _PoolRecord.from_bytes(files["pool.json"]).entries
        entries = [
            Entry(
                record.id,
                key,
                _unpack(files[f"prompts/{record.id}.safetensors"]) if record.has_prompt else None,
                record.labels,
                Head.from_bytes(files[f"heads/{record.id}.safetensors"]),
                Expert.from_files(files, record.id),
            )
            for record, key in zip(records, _unpack(files["keys.safetensors"]), strict=True)
        ]
        return Pool(entries, Head.from_bytes(files["router.safetensors"]))


def fit_pool(memory: Memory, prompts: Prompts) -> tuple[Pool, list[Pool]]:
    """The pool, a pure function of the kept embeddings and the prompts; and one less each fold."""
    entries, pairs, pair_count = [], torch.empty_like(memory.entries), 0
    for entry_id in sorted(set(memory.entries.tolist())):
        inside = memory.entries == entry_id
        own = memory[inside]
        labels, targets = number_labels(own.examples)
        fit = fit_head(own.features, targets, own.folds, ~own.trained_on)
        key, prompt = unit(own.queries).mean(0), prompts.get(entry_id)
        entries.append([Entry(entry_id, key, prompt, labels, h) for h in (fit.head, *fit.without)])
        pairs[inside] = pair_count + targets
        pair_count += len(labels)
    router = fit_head(memory.queries, pairs, memory.folds, torch.ones_like(memory.trained_on))
    whole, *without = map(Pool, zip(*entries, strict=True), (router.head, *router.without))
    return whole, without


def with_experts(pool: Pool, memory: Memory, earlier: Mapping[int, Expert]) -> Pool:
    entries = [
        replace(entry, expert=fit_expert(memory.of_entry(entry.id), earlier.get(entry.id)))
        for entry in pool.entries
    ]
    return Pool(entries, pool.router)


def _sum_by(probabilities: Tensor, groups: Tensor) -> Tensor:
    sums = probabilities.new_zeros(len(probabilities), int(groups.max()) + 1)
    return sums.index_add(1, groups, probabilities)


def _pack(tensor: Tensor) -> bytes:
    return safetensors.torch.save({"value": tensor.contiguous()})


def _unpack(data: bytes) -> Tensor:
    return safetensors.torch.load(data)["value"]

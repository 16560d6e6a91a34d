"""The prompt pool, and how it answers: P(label) = Σ_e P(e | query) · P(label | e, feature)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from coen.heads.kernel import KernelHead
from coen.heads.linear import LinearHead
from coen.heads.local_ridge import LocalRidge
from coen.heads.subspaces import SubspaceHead
from coen.store.records import Files, Record

ENTRIES_RUN = 2
"""How many entries, the likeliest, compute a prompted feature of each image."""

type Prompts = Mapping[int, Tensor | None]
"""By entry id. None is no prompt: the feature is the query."""


@dataclass(frozen=True)
class Entry:
    id: int
    key: Tensor
    """The mean of its images' unit queries: `[width]`."""
    prompt: Tensor | None
    labels: list[str]
    head: LinearHead
    second_head: SubspaceHead | KernelHead | None = None
    local_ridge: LocalRidge | None = None
    """Goes with a subspace head. It is not stored, since it only reads the embeddings."""

    def probabilities(self, features: Tensor) -> Tensor:
        probabilities = self.head.probabilities(features)
        for head in filter(None, (self.second_head, self.local_ridge)):
            probabilities = head.refined(probabilities, self.labels, features)
        return probabilities


class RouterOutput(NamedTuple):
    scores: Tensor
    """The logits of `pairs`."""
    pairs: Tensor
    """P(e, label | query): `[images, pairs]`."""
    entries: Tensor
    """P(e | query): `[images, entries]`."""


class _EntryRecord(BaseModel):
    id: int
    labels: list[str]
    has_prompt: bool


class _PoolRecord(Record):
    format: Literal[1, 2] = 2  # type: ignore[assignment]
    entries: list[_EntryRecord]


class Pool:
    """The entries and their router. It never changes; learning builds another."""

    def __init__(self, entries: Sequence[Entry], router: LinearHead) -> None:
        """The router has a class for each (entry, label) pair, in the entries' order."""
        self.entries = entries
        self.router = router
        self.prompts: Prompts = {entry.id: entry.prompt for entry in entries}
        self.ids = torch.tensor([entry.id for entry in entries])
        self.labels = sorted({label for entry in entries for label in entry.labels})
        self.label_index = {label: index for index, label in enumerate(self.labels)}
        pairs = [(row, label) for row, entry in enumerate(entries) for label in entry.labels]
        self.pair_entries = torch.tensor([row for row, _ in pairs])
        self.pair_labels = torch.tensor([self.label_index[label] for _, label in pairs])

    def route(self, queries: Tensor) -> RouterOutput:
        pairs = (scores := self.router.scores(queries.cpu())).softmax(-1)
        return RouterOutput(scores, pairs, _sum_by(pairs, self.pair_entries, len(self.entries)))

    def top_rows(self, routed: RouterOutput) -> Tensor:
        """Returns where each image's likeliest entries stand in `entries`: `[images, slots]`."""
        return routed.entries.topk(min(ENTRIES_RUN, len(self.entries))).indices

    def mix(self, routed: RouterOutput, chosen: Tensor, features: Tensor) -> Tensor:
        """Returns P(label), given `features` `[images, slots, width]` under the entries `chosen`.

        For an entry that was not chosen, the router's own label probabilities are used.
        """
        joint, mass = routed.pairs.clone(), routed.entries
        for row in torch.isin(self.ids, chosen).nonzero()[:, 0].tolist():
            entry = self.entries[row]
            images, slots = (chosen == entry.id).nonzero(as_tuple=True)
            within = entry.probabilities(features[images, slots])
            pairs = (self.pair_entries == row).nonzero()[:, 0]
            joint[images[:, None], pairs] = mass[images, row, None] * within.to(joint.dtype)
        return self.sum_by_label(joint)

    def sum_by_label(self, values: Tensor) -> Tensor:
        """`[rows, pairs]` to `[rows, labels]`."""
        return _sum_by(values, self.pair_labels, len(self.labels))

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
            if isinstance(entry.second_head, SubspaceHead):
                files |= entry.second_head.to_files(entry.id)
        return files

    @staticmethod
    def from_files(files: Files, dtype: torch.dtype = torch.float64) -> Pool:
        records = _PoolRecord.from_bytes(files["pool.json"]).entries
        entries = [
            Entry(
                record.id,
                key,
                _unpack(files[f"prompts/{record.id}.safetensors"]) if record.has_prompt else None,
                record.labels,
                LinearHead.from_bytes(files[f"heads/{record.id}.safetensors"], dtype),
                SubspaceHead.from_files(files, record.id)
                or KernelHead.from_files(files, record.id, dtype),
            )
            for record, key in zip(records, _unpack(files["keys.safetensors"]), strict=True)
        ]
        return Pool(entries, LinearHead.from_bytes(files["router.safetensors"], dtype))


def _sum_by(probabilities: Tensor, groups: Tensor, count: int) -> Tensor:
    sums = probabilities.new_zeros(probabilities.shape[0], count)
    return sums.index_add(1, groups, probabilities)


def _pack(tensor: Tensor) -> bytes:
    return safetensors.torch.save({"value": tensor.contiguous()})


def _unpack(data: bytes) -> Tensor:
    return safetensors.torch.load(data)["value"]

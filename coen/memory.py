"""What a model keeps of each image in place of the image: two embeddings, a name and a hash."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from coen.store.records import Record


class Example(NamedTuple):
    name: str
    sha256: str
    label: str
    task: str


class _Shard(Record):
    examples: list[Example]


@dataclass(frozen=True)
class Memory:
    examples: list[Example]
    entries: Tensor
    """The id of the pool entry that holds each image: `[images]`."""
    queries: Tensor
    """`[images, width]`, fp16."""
    features: Tensor
    """Under the prompt of the image's entry: `[images, width]`, fp16."""

    @staticmethod
    def empty(width: int) -> "Memory":
        nothing = torch.empty(0, width, dtype=torch.float16)
        return Memory([], torch.empty(0, dtype=torch.long), nothing, nothing)

    @staticmethod
    def join(parts: Sequence["Memory"]) -> "Memory":
        return Memory(
            [example for part in parts for example in part.examples],
            torch.cat([part.entries for part in parts]),
            torch.cat([part.queries for part in parts]),
            torch.cat([part.features for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor) -> "Memory":
        """The images that a mask or a list of row numbers picks."""
        rows = torch.arange(len(self))[rows]
        examples = [self.examples[row] for row in rows.tolist()]
        return Memory(examples, self.entries[rows], self.queries[rows], self.features[rows])

    def of_entry(self, entry_id: int) -> "Memory":
        return self[self.entries == entry_id]

    def among(self, examples: Sequence[Example]) -> Tensor:
        """A mask of the held images that are the same file as one of `examples`."""
        hashes = {example.sha256 for example in examples}
        return torch.tensor([held.sha256 in hashes for held in self.examples], dtype=torch.bool)

    def to_files(self) -> dict[str, bytes]:
        """One shard a task, so that a version shares every shard it did not touch."""
        rows_of: dict[str, list[int]] = defaultdict(list)
        for row, example in enumerate(self.examples):
            rows_of[example.task].append(row)
        files = {}
        for task, rows in rows_of.items():
            shard = self[torch.tensor(rows)]
            files[f"memory/{task}.json"] = _Shard(examples=shard.examples).to_bytes()
            files[f"memory/{task}.safetensors"] = safetensors.torch.save(
                {"entries": shard.entries, "queries": shard.queries, "features": shard.features}
            )
        return files

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Memory":
        shards = [safetensors.torch.load(files[f"{stem}.safetensors"]) for stem in _stems(files)]
        columns = {name: torch.cat([shard[name] for shard in shards]) for name in shards[0]}
        return Memory(read_examples(files), **columns)


def read_examples(files: Mapping[str, bytes]) -> list[Example]:
    shards = (_Shard.from_bytes(files[f"{stem}.json"]) for stem in _stems(files))
    return [example for shard in shards for example in shard.examples]


def _stems(files: Mapping[str, bytes]) -> list[str]:
    return [name[:-5] for name in files if name.startswith("memory/") and name.endswith(".json")]


def number_labels(examples: Sequence[Example]) -> tuple[list[str], Tensor]:
    """The distinct labels in order, and each example's place among them."""
    labels = sorted({example.label for example in examples})
    place = {label: index for index, label in enumerate(labels)}
    return labels, torch.tensor([place[example.label] for example in examples], dtype=torch.long)

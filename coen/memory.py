"""What a model keeps of each image in place of the image: two embeddings, a name and a hash."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from coen.head import FOLDS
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
    groups: Tensor
    """Numbers the images of each label. Near-duplicates share a number."""
    trained_on: Tensor
    """Whether the entry's prompt was trained on the image."""
    pinned: Tensor
    """Whether the image was a correction, whose label holds whatever the heads say."""

    @staticmethod
    def of(examples: list[Example], entries: Tensor, queries: Tensor, features: Tensor) -> "Memory":
        """Images just read, each taken to be unlike the others."""
        groups, no = torch.arange(len(examples)), torch.zeros(len(examples), dtype=torch.bool)
        return Memory(examples, entries, queries.half(), features.half(), groups, no, no.clone())

    @staticmethod
    def empty(width: int) -> "Memory":
        nothing = torch.empty(0, width)
        return Memory.of([], torch.empty(0, dtype=torch.long), nothing, nothing)

    @staticmethod
    def join(parts: Sequence["Memory"]) -> "Memory":
        columns = {name: torch.cat([getattr(part, name) for part in parts]) for name in _COLUMNS}
        return Memory([example for part in parts for example in part.examples], **columns)

    @property
    def folds(self) -> Tensor:
        return self.groups % FOLDS

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor) -> "Memory":
        """The images that a mask or a list of row numbers picks."""
        rows = (every := torch.arange(len(self)))[rows]
        if torch.equal(rows, every):
            return self
        examples = [self.examples[row] for row in rows.tolist()]
        return Memory(examples, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def of_entry(self, entry_id: int) -> "Memory":
        return self[self.entries == entry_id]

    def among(self, examples: Sequence[Example]) -> Tensor:
        """A mask of the held images that are the same file as one of `examples`."""
        hashes = {example.sha256 for example in examples}
        return _mask([held.sha256 in hashes for held in self.examples])

    def mask(self, condition: Callable[[Example], bool]) -> Tensor:
        return _mask(list(map(condition, self.examples)))

    def to_files(self) -> dict[str, bytes]:
        """One shard a task, so that a version shares every shard it did not touch."""
        files = example_files(self.examples)
        for task, rows in rows_by([example.task for example in self.examples]).items():
            shard = self[rows]
            files[f"memory/{task}.safetensors"] = safetensors.torch.save(
                {name: getattr(shard, name) for name in _COLUMNS}
            )
        return files

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Memory":
        names = [name.removesuffix("json") + "safetensors" for name in shard_names(files)]
        shards = [safetensors.torch.load(files[name]) for name in names]
        columns = {name: torch.cat([shard[name] for shard in shards]) for name in _COLUMNS}
        return Memory(read_examples(files), **columns)


_COLUMNS = [field.name for field in fields(Memory)][1:]


def _mask(flags: list[bool]) -> Tensor:
    return torch.from_numpy(np.array(flags, bool))  # Several times as fast as `torch.tensor`.


def rows_by(keys: Sequence[str]) -> dict[str, Tensor]:
    rows: dict[str, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return {key: torch.tensor(own) for key, own in rows.items()}


def example_files(examples: Sequence[Example]) -> dict[str, bytes]:
    return {
        f"memory/{task}.json": _Shard(examples=[examples[n] for n in rows.tolist()]).to_bytes()
        for task, rows in rows_by([example.task for example in examples]).items()
    }


def read_examples(files: Mapping[str, bytes]) -> list[Example]:
    return [example for name in shard_names(files) for example in read_shard(files[name])]


def read_shard(data: bytes) -> list[Example]:
    return _Shard.from_bytes(data).examples


def shard_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("memory/") and name.endswith(".json")]


def number_labels(examples: Sequence[Example]) -> tuple[list[str], Tensor]:
    """The distinct labels in order, and each example's place among them."""
    labels = sorted({example.label for example in examples})
    place = {label: index for index, label in enumerate(labels)}
    return labels, torch.tensor([place[example.label] for example in examples], dtype=torch.long)

"""What a model keeps of each image in place of the image: two embeddings, a name and a hash."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from coen.store.examples import Example, example_files, read_examples, shard_names
from coen.store.records import Files

FOLDS = 5


@dataclass(frozen=True)
class EmbeddingBank:
    """One row for each image."""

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
    overridden: Tensor
    """Whether the image was a correction, whose label holds whatever the heads say."""

    @staticmethod
    def of(
        examples: list[Example], entries: Tensor, queries: Tensor, features: Tensor
    ) -> EmbeddingBank:
        """Builds a bank of new images, each in a group of its own."""
        groups, no = torch.arange(len(examples)), torch.zeros(len(examples), dtype=torch.bool)
        return EmbeddingBank(
            examples, entries, queries.half(), features.half(), groups, no, no.clone()
        )

    @staticmethod
    def empty(width: int) -> EmbeddingBank:
        nothing = torch.empty(0, width)
        return EmbeddingBank.of([], torch.empty(0, dtype=torch.long), nothing, nothing)

    @staticmethod
    def join(parts: Sequence[EmbeddingBank]) -> EmbeddingBank:
        columns = {name: torch.cat([getattr(part, name) for part in parts]) for name in _COLUMNS}
        return EmbeddingBank([example for part in parts for example in part.examples], **columns)

    @property
    def folds(self) -> Tensor:
        return self.groups % FOLDS

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor) -> EmbeddingBank:
        """The images that a mask or a list of row numbers picks."""
        rows = (every := torch.arange(len(self)))[rows]
        if torch.equal(rows, every):
            return self
        examples = [self.examples[row] for row in rows.tolist()]
        return EmbeddingBank(examples, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def of_entry(self, entry_id: int) -> EmbeddingBank:
        return self[self.entries == entry_id]

    def among(self, examples: Sequence[Example]) -> Tensor:
        """A mask of the held images that are the same file as one of `examples`."""
        hashes = {example.sha256 for example in examples}
        return _mask([held.sha256 in hashes for held in self.examples])

    def mask(self, condition: Callable[[Example], bool]) -> Tensor:
        return _mask(list(map(condition, self.examples)))

    def to_files(self) -> dict[str, bytes]:
        """Returns the examples' shards, and beside each a file of its tensors."""
        files = example_files(self.examples)
        for task, rows in rows_by([example.task for example in self.examples]).items():
            shard = self[rows]
            files[f"memory/{task}.safetensors"] = safetensors.torch.save(
                {stored: getattr(shard, name) for name, stored in _COLUMNS.items()}
            )
        return files

    @staticmethod
    def from_files(files: Files) -> EmbeddingBank:
        names = [name.removesuffix("json") + "safetensors" for name in shard_names(files)]
        shards = [safetensors.torch.load(files[name]) for name in names]
        columns = {
            name: torch.cat([x[stored] for x in shards]) for name, stored in _COLUMNS.items()
        }
        return EmbeddingBank(read_examples(files), **columns)


_COLUMNS = {x.name: x.name for x in fields(EmbeddingBank)[1:]} | {"overridden": "pinned"}
"""Each tensor's name in the store."""


def _mask(flags: list[bool]) -> Tensor:
    return torch.from_numpy(np.array(flags, bool))  # Several times as fast as `torch.tensor`.


def rows_by(keys: Sequence[str]) -> dict[str, Tensor]:
    """Returns the row numbers at which each key stands."""
    rows: dict[str, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return {key: torch.tensor(own) for key, own in rows.items()}


def number_labels(examples: Sequence[Example]) -> tuple[list[str], Tensor]:
    """Returns the distinct labels in order, and each example's index among them."""
    labels = sorted({example.label for example in examples})
    place = {label: index for index, label in enumerate(labels)}
    return labels, torch.tensor([place[example.label] for example in examples], dtype=torch.long)

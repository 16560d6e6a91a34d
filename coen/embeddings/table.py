"""Images' embeddings, held by reference so that selecting and joining them copies no vector."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

import torch
from torch import Tensor

type Column = Literal["queries", "features"]

_ROWS_A_BLOCK = 2**32
_block_numbers = count()


@dataclass(frozen=True)
class EmbeddingTable:
    ids: Tensor
    """Each row's block and its place there. Within a process, equal ids mean equal vectors."""
    blocks: Mapping[int, Mapping[Column, Tensor]]

    @staticmethod
    def of(queries: Tensor, features: Tensor) -> EmbeddingTable:
        number = next(_block_numbers)
        ids = number * _ROWS_A_BLOCK + torch.arange(len(queries))
        return EmbeddingTable(
            ids, {number: {"queries": queries.half(), "features": features.half()}}
        )

    @staticmethod
    def join(parts: Sequence[EmbeddingTable]) -> EmbeddingTable:
        blocks = {number: block for part in parts for number, block in part.blocks.items()}
        return EmbeddingTable(torch.cat([part.ids for part in parts]), blocks)

    @property
    def width(self) -> int:
        return next(iter(self.blocks.values()))["queries"].shape[1]

    @property
    def identity(self) -> bytes:
        """Within a process, a key for caches: it is equal only for the same vectors."""
        return hashlib.sha256(self.ids.sort().values.numpy()).digest()

    def __getitem__(self, rows: Tensor) -> EmbeddingTable:
        return EmbeddingTable(self.ids[rows], self.blocks)

    def gather(self, column: Column) -> Tensor:
        """Returns a copy of the column: `[images, width]`, fp16."""
        ids, order = self.ids.sort()
        numbers, sizes = (ids // _ROWS_A_BLOCK).unique_consecutive(return_counts=True)
        gathered = torch.empty(len(ids), self.width, dtype=torch.half)
        rows, places = (x.split(sizes.tolist()) for x in (ids % _ROWS_A_BLOCK, order))
        for n, number in enumerate(numbers.tolist()):
            gathered.index_copy_(0, places[n], self.blocks[number][column].index_select(0, rows[n]))
        return gathered

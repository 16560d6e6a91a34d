"""Images' embeddings, held by reference so that selecting and joining them copies no vector."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

type Column = str
"""`queries`, `features`, or an early exit's `summary_column`."""

_ROWS_A_BLOCK = 2**32
_block_numbers = count()


def summary_column(exit_number: int) -> Column:
    return f"summaries{exit_number}"


@dataclass(frozen=True)
class EmbeddingTable:
    ids: Tensor
    """Each row's block and its place there. Within a process, equal ids mean equal vectors."""
    blocks: Mapping[int, Mapping[Column, Tensor]]

    @staticmethod
    def of(columns: Mapping[Column, Tensor]) -> EmbeddingTable:
        number = next(_block_numbers)
        ids = number * _ROWS_A_BLOCK + torch.arange(len(columns["queries"]))
        return EmbeddingTable(ids, {number: {name: x.half() for name, x in columns.items()}})

    @staticmethod
    def join(parts: Sequence[EmbeddingTable]) -> EmbeddingTable:
        blocks = {number: block for part in parts for number, block in part.blocks.items()}
        return EmbeddingTable(torch.cat([part.ids for part in parts]), blocks)

    @property
    def width(self) -> int:
        return next(iter(self.blocks.values()))["queries"].shape[1]

    @property
    def columns(self) -> list[Column]:
        """Those that every row has. Images that an earlier CoEn learnt have no summaries."""
        numbers = (self.ids // _ROWS_A_BLOCK).unique().tolist()
        own = [set(self.blocks[number]) for number in numbers]
        return sorted(set.intersection(*own)) if own else []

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

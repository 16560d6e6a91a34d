"""The outputs of a backbone pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

type GoesOn = Callable[[int, Tensor], Tensor]
"""From an exit's number and the summaries of the images there, to the rows that go on."""


@dataclass(frozen=True)
class Tokens:
    """All that is needed to answer at any exit, and to compute features under any prompt."""

    query: Tensor
    """The unprompted final [CLS] feature: `[images, width]`, fp32."""
    summaries: Tensor
    """What each early exit reads: `[images, exits, width]`, fp32."""
    state: Tensor
    """The [CLS] state entering the first prompted block: `[images, width]`."""
    patches: tuple[Tensor, ...]
    """For each prompted block, what enters its attention: `[images, patches, width]`."""

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, rows: Tensor) -> Tokens:
        """A copy of the images at the given row numbers."""
        rows = rows.to(self.query.device)
        return _of([x.index_select(0, rows) for x in self._columns])

    def to(self, device: torch.device) -> Tokens:
        return _of([x.to(device) for x in self._columns])

    def unbind(self) -> list[Tokens]:
        """A view of each image."""
        return list(map(_of, zip(*(x.split(1) for x in self._columns), strict=True)))

    def remaining(self, goes_on: GoesOn) -> Tokens | None:
        """Returns the images that go on past every exit, if any does."""
        rows = torch.arange(len(self))
        for number, summaries in enumerate(self.summaries.cpu().unbind(1)):
            if not len(rows := rows[goes_on(number, summaries[rows])]):
                return None
        return self if len(rows) == len(self) else self[rows]

    @staticmethod
    def join(parts: Sequence[Tokens]) -> Tokens:
        return _of(list(map(torch.cat, zip(*(part._columns for part in parts), strict=True))))

    @property
    def _columns(self) -> tuple[Tensor, ...]:
        return self.query, self.summaries, self.state, *self.patches


def _of(columns: Sequence[Tensor]) -> Tokens:
    query, summaries, state, *patches = columns
    return Tokens(query, summaries, state, tuple(patches))

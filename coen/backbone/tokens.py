"""The outputs of a backbone pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Activations(NamedTuple):
    """What the trunk returns."""

    state: Tensor
    """[CLS] as it enters the first prompted block."""
    last_state: Tensor
    """[CLS] as it enters the last block."""
    patches: tuple[Tensor, ...]
    """The normalised patch tokens of each prompted block."""

    @staticmethod
    def join(parts: Sequence[Activations], images: int | None = None) -> Activations:
        """Concatenates the parts into a copy, cut to the first `images`."""
        columns = zip(*((x.state, x.last_state, *x.patches) for x in parts), strict=True)
        state, last_state, *patches = (torch.cat(column)[:images] for column in columns)
        return Activations(state, last_state, tuple(patches))


@dataclass(frozen=True)
class Tokens:
    """All that is needed to compute the images' features under any prompt."""

    query: Tensor
    """The unprompted final [CLS] feature: `[images, width]`, fp32."""
    state: Tensor
    """The [CLS] state entering the first prompted block: `[images, width]`."""
    patches: tuple[Tensor, ...]
    """For each prompted block, what enters its attention: `[images, patches, width]`."""

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, rows: Tensor) -> Tokens:
        """A copy of the images at the given row numbers."""
        rows = rows.to(self.query.device)
        return Tokens(
            self.query[rows],
            self.state[rows],
            tuple(patches.index_select(0, rows) for patches in self.patches),
        )

    def to(self, device: torch.device) -> Tokens:
        patches = tuple(x.to(device) for x in self.patches)
        return Tokens(self.query.to(device), self.state.to(device), patches)

    def unbind(self) -> list[Tokens]:
        """A view of each image."""
        columns = (x.split(1) for x in (self.query, self.state, *self.patches))
        return [Tokens(query, state, tuple(x)) for query, state, *x in zip(*columns, strict=True)]

    @staticmethod
    def join(parts: Sequence[Tokens]) -> Tokens:
        return Tokens(
            torch.cat([part.query for part in parts]),
            torch.cat([part.state for part in parts]),
            tuple(map(torch.cat, zip(*(part.patches for part in parts), strict=True))),
        )

"""The images that a prompt is tested and trained on, with their tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from coen.backbone.tokens import Tokens
from coen.store.examples import Example
from coen.task import Batch

_READ_AT_ONCE = 32


@dataclass(frozen=True)
class TokenSet:
    examples: list[Example]
    images: list[Tokens]
    """One for each image. Joining them all would double gigabytes."""

    @staticmethod
    def take(batches: Iterable[Batch], most_bytes: int) -> TokenSet:
        """Takes batches until their tokens reach `most_bytes`."""
        examples, images, size = [], [], 0
        for batch in batches:
            examples += batch.examples
            images += batch.tokens.unbind()
            size += sum(patches.nbytes for patches in batch.tokens.patches)
            if size >= most_bytes:
                break
        return TokenSet(examples, images)

    def __add__(self, other: TokenSet) -> TokenSet:
        return TokenSet(self.examples + other.examples, self.images + other.images)

    def __getitem__(self, mask: Tensor) -> TokenSet:
        rows = mask.nonzero()[:, 0].tolist()
        return TokenSet([self.examples[row] for row in rows], [self.images[row] for row in rows])

    @cached_property
    def queries(self) -> Tensor:
        return torch.cat([image.query for image in self.images]).cpu()

    def batch(self, rows: Sequence[int]) -> Batch:
        tokens = Tokens.join([self.images[row] for row in rows])
        return Batch([self.examples[row] for row in rows], tokens)

    def batches(self) -> Iterator[Batch]:
        rows = range(len(self.examples))
        return (self.batch(rows[n : n + _READ_AT_ONCE]) for n in rows[::_READ_AT_ONCE])

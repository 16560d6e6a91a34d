"""The tokens of recent small tasks, kept so that they can later train one prompt together."""

from collections import Counter

import torch
from cachetools import FIFOCache

from coen.backbone.tokens import Tokens
from coen.learning.token_set import TokenSet
from coen.store.examples import Example

CAPACITY = 640
PER_LABEL = 80


class TokenCache:
    """Held in RAM and never stored: tokens say far more about an image than its embeddings."""

    def __init__(self, device: torch.device) -> None:
        """Tokens go to `device` only when they are asked for, so that they hold no GPU memory."""
        self._device = device
        self._tokens: FIFOCache[str, Tokens] = FIFOCache(CAPACITY)

    def add(self, images: TokenSet) -> None:
        """Caches up to `PER_LABEL` images of each label. The oldest make room."""
        added: Counter[str] = Counter()
        for example, image in zip(images.examples, images.images, strict=True):
            added[example.label] += 1
            if added[example.label] <= PER_LABEL and example not in self:
                # A copy, since a view would keep its whole batch alive.
                self._tokens[example.sha256] = image[torch.tensor([0])].to(torch.device("cpu"))

    def __contains__(self, example: Example) -> bool:
        return example.sha256 in self._tokens

    def get(self, examples: list[Example]) -> TokenSet:
        return TokenSet(examples, [self._tokens[x.sha256].to(self._device) for x in examples])

    def discard(self, examples: list[Example]) -> None:
        for example in examples:
            self._tokens.pop(example.sha256, None)

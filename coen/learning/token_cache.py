"""The tokens of recent small tasks, kept so that they can later train one prompt together."""

import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from cachetools import FIFOCache

from coen.backbone.tokens import Tokens
from coen.learning.token_set import TokenSet
from coen.store.examples import Example

CAPACITY = 640
PER_LABEL = 80
_MEMORY_SHARE = 0.2


class TokenCache:
    """One model's. It is never stored: tokens say far more about an image than its embeddings."""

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

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for tokens in list(self._tokens.values()) for x in tokens.patches)

    def get(self, examples: list[Example]) -> TokenSet:
        return TokenSet(examples, [self._tokens[x.sha256].to(self._device) for x in examples])

    def discard(self, examples: list[Example]) -> None:
        for example in examples:
            self._tokens.pop(example.sha256, None)


class TokenCaches:
    """A cache for each model. Only a lack of memory makes one model's go for another's."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._caches: dict[str, TokenCache] = {}
        self._lock = threading.Lock()

    def of(self, model: str) -> TokenCache:
        with self._lock:
            own = self._caches.pop(model, None) or TokenCache(self._device)
            while sum(x.nbytes for x in self._caches.values()) > _MEMORY_SHARE * _memory():
                del self._caches[next(iter(self._caches))]  # The one that was longest unused.
            self._caches[model] = own
        return own


def _memory() -> int:
    """The machine's, or a container's limit."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total

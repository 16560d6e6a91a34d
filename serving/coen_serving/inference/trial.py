"""The version that a split tries beside the live one, and which requests it answers."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING

from coen.store.owner import Split
from coen.store.traffic import Pair

if TYPE_CHECKING:
    from coen_serving.inference.version_cache import LoadedVersion

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Trial:
    split: Split
    loaded: LoadedVersion
    live: int
    live_names: Mapping[str, str]
    """What the live version calls each of its labels."""
    _points: Iterator[float] = field(default_factory=lambda: count(random.random(), _GOLDEN))

    def takes_a_turn(self) -> bool:
        """Steps of the golden ratio meet the share closely, and fall in with no client's rhythm."""
        return next(self._points) % 1 < (self.split.share or 0)

    def pair(self, labels: Mapping[int, str]) -> Pair:
        """Takes the two versions' labels for one image, by version."""
        live, tried = labels[self.live], labels[self.split.version]
        return (
            (self.live, None, None) if self.live_names[tried] == live else (self.live, live, tried)
        )

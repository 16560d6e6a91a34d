"""Decoding images in batches, on threads, while the caller computes on the batch before."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import batched

from coen.data.budget import Budget
from coen.data.images import Pixels, decode
from coen.data.preprocessing import PREPROCESSING, Steps
from coen.errors import InvalidInputError

_WAITING_BYTES = 256 * 2**20
"""Of files that are read ahead. A batch of large ones would take gigabytes."""


@dataclass(frozen=True)
class DecodedBatch[Item]:
    items: list[Item] = field(default_factory=list)
    pixels: list[Pixels] = field(default_factory=list)
    """One for each of `items`."""
    failures: list[tuple[Item, str]] = field(default_factory=list)
    """The items that could not be decoded, each with the reason."""
    steps: Counter[str] = field(default_factory=Counter)
    """How many of the images needed each unusual step."""

    @property
    def attempted(self) -> int:
        return len(self.items) + len(self.failures)


def decode_batches[Item](
    files: Iterable[tuple[Item, bytes]],
    size: int,
    batch_size: int,
    preprocessing: str = PREPROCESSING,
) -> Iterator[DecodedBatch[Item]]:
    """Decodes each item's bytes to `size` × `size` pixels, and yields them in order."""

    waiting = Budget(_WAITING_BYTES)

    def admitted() -> Iterator[tuple[Item, bytes, ExitStack]]:
        for item, data in files:
            (share := ExitStack()).enter_context(waiting.take(len(data)))
            yield item, data, share

    def attempt(file: tuple[Item, bytes, ExitStack]) -> tuple[Item, Pixels | str, Steps]:
        (item, data, share), steps = file, Steps(preprocessing)
        with share:
            try:
                return item, decode(data, size, steps), steps
            except InvalidInputError as error:
                return item, str(error), steps

    for results in prefetched(attempt, admitted(), batch_size):
        batch = DecodedBatch[Item]()
        for item, result, steps in results:
            if isinstance(result, str):
                batch.failures.append((item, result))
            else:
                batch.items.append(item)
                batch.pixels.append(result)
                batch.steps.update(steps.notes)
        yield batch


def prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[tuple[Result, ...]]:
    """Yields the results in order, in batches.

    `items` is read a batch ahead, in the caller's thread: an archive is not safe to share.
    """
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        results = threads.map(function, items, buffersize=batch_size)
        yield from batched(results, batch_size, strict=False)

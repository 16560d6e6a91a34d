"""Decoding the next batch on threads while the backbone runs on this one."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[list[Result]]:
    """The results in order, in batches. `items` is read in the caller's thread, a batch ahead."""
    pending = iter(items)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:

        def start() -> Iterator[Result]:
            return threads.map(function, islice(pending, batch_size))

        following = start()
        while batch := list(following):
            following = start()
            yield batch

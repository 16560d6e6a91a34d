"""Running the trunk on a CPU: one image at a time on each group of cores."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from coen.backbone.forward import Stage, Trunk
from coen.data.images import Pixels


class Streams:
    """Runs each image of a batch by itself, on its own share of the cores.

    The image then stays in its core's cache, and never waits for a core that is busy elsewhere.
    It also gets the same kernels in any batch, whose differences int8 would magnify.
    """

    batch_size = 8
    """Larger batches make their first image wait."""
    bulk_size = 32
    """Where none waits. Enough images then pass the early exits to keep the cores busy."""

    def __init__(self, trunk: Trunk) -> None:
        self.stages: list[Stage] = [partial(self._run, stage) for stage in trunk.stages]
        self._own = threading.local()  # Callers that split the cores must not share their streams.

    def upload(self, pixels: Sequence[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack(pixels))

    def _run(self, stage: Stage, x: Tensor) -> tuple[Tensor, ...]:
        """Shares the calling thread's torch threads evenly among as many images as it can."""
        threads, waiting = torch.get_num_threads(), x.split(1)
        outputs: list[tuple[Tensor, ...]] = []
        while waiting:
            streams = max(n for n in range(1, len(waiting) + 1) if threads % n == 0)
            count = len(waiting) // streams * streams
            some, waiting = waiting[:count], waiting[count:]
            spread = self._pool(streams, threads // streams).map if streams > 1 else map
            outputs += spread(stage, some)
        return tuple(map(torch.cat, zip(*outputs, strict=True)))

    def _pool(self, streams: int, threads_each: int) -> ThreadPoolExecutor:
        pools: dict[tuple[int, int], ThreadPoolExecutor] = vars(self._own).setdefault("pools", {})
        if (streams, threads_each) not in pools:
            pools[streams, threads_each] = _start(streams, threads_each)
        return pools[streams, threads_each]


def _start(streams: int, threads_each: int) -> ThreadPoolExecutor:
    """Starts a pool's threads from the calling thread, so that they inherit its priority."""
    pool, all_started = ThreadPoolExecutor(streams, "stream"), threading.Barrier(streams)

    def set_up(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its count, so that comes first.
        torch.set_num_threads(threads_each)
        all_started.wait()

    list(pool.map(set_up, range(streams)))
    # The last count set anywhere is what new threads start with.
    torch.set_num_threads(torch.get_num_threads())
    return pool

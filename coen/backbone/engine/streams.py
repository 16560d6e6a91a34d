"""Running the trunk on a CPU: one image at a time on each group of cores."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from coen.backbone.forward import Trunk
from coen.backbone.tokens import Activations
from coen.data.images import Pixels


class Streams:
    """Runs each image of a batch by itself, on its own share of the cores.

    The image then stays in its core's cache, and never waits for a core that is busy elsewhere.
    It also gets the same kernels in any batch, whose differences int8 would magnify.
    """

    batch_size = 8
    """Larger batches gain little, and make their first image wait."""

    def __init__(self, trunk: Trunk) -> None:
        self._trunk = trunk
        self._pools: dict[tuple[int, int], ThreadPoolExecutor] = {}

    def run(self, pixels: Sequence[Pixels]) -> Activations:
        """Shares the calling thread's torch threads evenly among the images."""
        threads = torch.get_num_threads()
        streams = math.gcd(threads, len(pixels))
        if streams == 1:
            return Activations.join([self._one(image) for image in pixels])
        if (shape := (streams, threads // streams)) not in self._pools:
            self._pools[shape] = _start(*shape)
        return Activations.join(list(self._pools[shape].map(self._one, pixels)))

    def _one(self, image: Pixels) -> Activations:
        return self._trunk(torch.from_numpy(image)[None])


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

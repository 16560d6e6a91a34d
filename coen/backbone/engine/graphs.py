"""Running the trunk on a GPU: a CUDA graph for each of a few batch sizes."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coen.backbone.forward import Trunk
from coen.backbone.tokens import Activations
from coen.data.images import Pixels

BUCKETS = (1, 4, 16, 32, 64)
WARM_UP_RUNS = 3


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    activations: Activations


class Graphs:
    """Replays the graphs without waiting, so that one chunk uploads while the last computes."""

    batch_size = 2 * BUCKETS[-1]

    def __init__(self, trunk: Trunk, device: torch.device, size: int) -> None:
        """Captures every graph now, so that no request waits for one."""
        self._trunk, self._device = trunk, device
        with torch.cuda.device(device):
            self._uploads = torch.cuda.Stream()
            # The graphs share working memory: only one runs at a time, and its output is copied.
            self._memory = torch.cuda.graph_pool_handle()
            self._captured = {n: self._capture((n, size, size, 3)) for n in reversed(BUCKETS)}
        # A graph reads and writes the same memory at every replay.
        self._lock = threading.Lock()

    def run(self, pixels: Sequence[Pixels]) -> Activations:
        most = BUCKETS[-1]
        with self._lock, torch.cuda.device(self._device):
            parts = [self._replay(pixels[n : n + most]) for n in range(0, len(pixels), most)]
        return parts[0] if len(parts) == 1 else Activations.join(parts)

    def _replay(self, pixels: Sequence[Pixels]) -> Activations:
        captured = self._captured[next(size for size in BUCKETS if size >= len(pixels))]
        captured.pixels[: len(pixels)] = self._upload(pixels)
        captured.graph.replay()
        return Activations.join([captured.activations], len(pixels))

    def _upload(self, pixels: Sequence[Pixels]) -> Tensor:
        # torch reuses pinned memory, and only once the copy from it has ended.
        pinned = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=True)
        np.stack(pixels, out=pinned.numpy())
        with torch.cuda.stream(self._uploads):
            uploaded = pinned.to(self._device, non_blocking=True)
        computing = torch.cuda.current_stream()
        computing.wait_stream(self._uploads)
        uploaded.record_stream(computing)
        return uploaded

    def _capture(self, shape: tuple[int, ...]) -> _Captured:
        pixels = torch.zeros(shape, dtype=torch.uint8, device=self._device)
        # Libraries choose kernels and allocate on their first calls, which a capture forbids.
        side = self._uploads
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                self._trunk(pixels)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, side, capture_error_mode="thread_local"):
            activations = self._trunk(pixels)
        return _Captured(graph, pixels, activations)

"""Running the trunk on a GPU: a CUDA graph for each stage, at each of a few batch sizes."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coen.backbone.forward import Stage, Trunk
from coen.data.images import Pixels

BUCKETS = (1, 4, 8, 16, 32, 48, 64)
WARM_UP_RUNS = 3


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: tuple[Tensor, ...]


class Graphs:
    """Replays the graphs without waiting for them."""

    batch_size = bulk_size = 2 * BUCKETS[-1]

    def __init__(self, trunk: Trunk, device: torch.device, size: int) -> None:
        """Captures every graph now, so that no request waits for one."""
        self._device = device
        self.stages: list[Stage] = []
        with torch.cuda.device(device):
            self._uploads = torch.cuda.Stream()
            # The graphs share working memory: only one runs at a time, and its output is copied.
            self._memory = torch.cuda.graph_pool_handle()
            x = torch.zeros(BUCKETS[-1], size, size, 3, dtype=torch.uint8, device=device)
            for stage in trunk.stages:
                graphs = {n: self._capture(stage, x[:n]) for n in reversed(BUCKETS)}
                self.stages.append(partial(self._run, graphs))
                x = stage(x)[0]
        # A graph reads and writes the same memory at every replay.
        self._lock = threading.Lock()

    def upload(self, pixels: Sequence[Pixels]) -> Tensor:
        # torch reuses pinned memory, and only once the copy from it has ended.
        pinned = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=True)
        np.stack(pixels, out=pinned.numpy())
        with torch.cuda.stream(self._uploads):
            uploaded = pinned.to(self._device, non_blocking=True)
        computing = torch.cuda.current_stream(self._device)
        computing.wait_stream(self._uploads)
        uploaded.record_stream(computing)
        return uploaded

    def _run(self, graphs: dict[int, _Captured], x: Tensor) -> tuple[Tensor, ...]:
        widest = graphs[BUCKETS[-1]].outputs
        outputs = tuple(own.new_empty(len(x), *own.shape[1:]) for own in widest)
        with self._lock, torch.cuda.device(self._device):
            for some, *targets in zip(
                *(own.split(BUCKETS[-1]) for own in (x, *outputs)), strict=True
            ):
                captured = graphs[next(size for size in BUCKETS if size >= len(some))]
                captured.inputs[: len(some)] = some
                captured.graph.replay()
                for target, output in zip(targets, captured.outputs, strict=True):
                    target.copy_(output[: len(some)])
        return outputs

    def _capture(self, stage: Stage, inputs: Tensor) -> _Captured:
        # Libraries choose kernels and allocate on their first calls, which a capture forbids.
        side = self._uploads
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                stage(inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, side, capture_error_mode="thread_local"):
            outputs = stage(inputs)
        return _Captured(graph, inputs, outputs)

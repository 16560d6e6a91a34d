"""The augmented batches that the published methods train on."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from coen.data.images import Pixels
from coen.data.loader import prefetched
from coen.store.examples import Example
from coen.task import TaskLoader

CROP_AREA = (0.05, 1.0)
CROP_RATIO = 4 / 3


class View(NamedTuple):
    label: str
    pixels: Pixels


def training_views(
    task: TaskLoader, epochs: int, batch_size: int, rng: random.Random
) -> Iterator[Sequence[View]]:
    """Yields batches. Images are read anew in each epoch, so that any task fits in memory."""

    def view(item: tuple[Example, bytes, int]) -> View:
        example, data, seed = item
        return View(example.label, augmented(task.decode(data), random.Random(seed)))

    for _ in range(epochs):
        order = rng.sample(task.learnt, len(task.learnt))
        items = ((example, task.read(example), rng.getrandbits(64)) for example in order)
        yield from prefetched(view, items, batch_size)


def augmented(pixels: Pixels, rng: random.Random) -> Pixels:
    """Applies a random resized crop and flip. torchvision's would share one global generator."""
    size, width, height = len(pixels), math.inf, math.inf
    while max(width, height) > size:
        side, ratio = size * rng.uniform(*CROP_AREA) ** 0.5, CROP_RATIO ** rng.uniform(-1, 1)
        width, height = side * ratio**0.5, side / ratio**0.5
    left, top = rng.uniform(0, size - width), rng.uniform(0, size - height)
    box = (left, top, min(left + width, size), min(top + height, size))
    crop = Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR, box)
    flip = rng.random() < 0.5
    return np.array(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)

"""The augmented batches that the published methods train on."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from coen.images import Pixels
from coen.memory import Example
from coen.prefetch import prefetched
from coen.task import Task

CROP_AREA = (0.05, 1.0)
CROP_RATIO = 4 / 3


class View(NamedTuple):
    label: str
    pixels: Pixels


def training_views(
    task: Task, epochs: int, batch_size: int, chance: random.Random
) -> Iterator[list[View]]:
    """Images are read anew in each epoch, so that a task of any size fits in memory."""

    def view(item: tuple[Example, bytes, int]) -> View:
        example, data, seed = item
        return View(example.label, augmented(task.decode(data), random.Random(seed)))

    for _ in range(epochs):
        order = chance.sample(task.learnt, len(task.learnt))
        items = ((example, task.read(example), chance.getrandbits(64)) for example in order)
        yield from prefetched(view, items, batch_size)


def augmented(pixels: Pixels, chance: random.Random) -> Pixels:
    """A random resized crop and flip. torchvision's draw on one generator for the whole process."""
    size, width, height = len(pixels), math.inf, math.inf
    while max(width, height) > size:
        side, ratio = size * chance.uniform(*CROP_AREA) ** 0.5, CROP_RATIO ** chance.uniform(-1, 1)
        width, height = side * ratio**0.5, side / ratio**0.5
    left, top = chance.uniform(0, size - width), chance.uniform(0, size - height)
    box = (left, top, min(left + width, size), min(top + height, size))
    crop = Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR, box)
    flip = chance.random() < 0.5
    return np.array(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)

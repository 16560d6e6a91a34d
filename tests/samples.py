"""Real images that need no download: handwritten digits, and patches of two photographs."""

import io
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from benchmarks.harness import Labelled
from coen.learning.settings import Settings

TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
QUICK = ("--backbone", TINY, "--image-size", 64)
"""A server's options for tests of how it runs, to which its accuracy does not matter."""
_CORNERS = {
    "sky": ("china.jpg", 0, 400),
    "pagoda": ("china.jpg", 130, 100),
    "trees": ("china.jpg", 310, 450),
    "petals": ("flower.jpg", 160, 250),
}


def encode(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@cache
def _digit_files(digit):
    data = load_digits()
    images = np.random.default_rng(0).permutation(data.images[data.target == digit])
    return [encode(Image.fromarray((255 - image * 15).astype(np.uint8))) for image in images]


def digits(labels, count, start=0):
    return [
        Labelled(label, data)
        for label in labels
        for data in _digit_files(int(label))[start : start + count]
    ]


@cache
def photo(name="china.jpg"):
    return Image.fromarray(load_sample_image(name))


def patches(labels, count, start=0):
    images = []
    for label in labels:
        name, top, left = _CORNERS[label]
        for number in range(start, start + count):
            y, x = top + 7 * (number // 8), left + 7 * (number % 8)
            images.append(Labelled(label, encode(photo(name).crop((x, y, x + 64, y + 64)))))
    return images


def as_files(images):
    return {f"{label}/{number}.png": data for number, (label, data) in enumerate(images)}


def write_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def accuracy(predictions, images):
    return np.mean([p.label == image.label for p, image in zip(predictions, images, strict=True)])


def data_of(images):
    return [image.data for image in images]


def require(*command):
    """Skips the test unless the command works here."""
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"`{command[0]}` is missing, or not allowed here.")


def hurried(model, **settings):
    """Shortens the default recipe's training, for tests that do not depend on a good prompt."""
    model.runtime.recipe("coen").settings = Settings(max_steps=20, trial_steps=20, **settings)

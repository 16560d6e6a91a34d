"""Models of random points, for tests of the heads that need more images than a ViT can read."""

import zlib

import torch

from coen.embeddings.bank import EmbeddingBank
from coen.heads.predictor import PoolPredictor
from coen.inference import Features
from coen.learning.refit import refit
from coen.learning.state import UNPROMPTED, StoredState
from coen.progress import Progress
from coen.store.examples import Example

WIDTH = 64


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(seed.encode())))


def points(label, count, task="t", spread=1.5):
    """Points around the label's own centre, within a domain that all labels share."""
    centre = noise("domain", WIDTH) + noise(label, WIDTH)
    return centre + spread * noise(f"{label} {task}", count, WIDTH)


def held(label, x, task="t", summaries=None):
    examples = [Example(f"{n}", f"{n} {label} {task}", label, task) for n in range(len(x))]
    return EmbeddingBank.of(examples, torch.full((len(x),), UNPROMPTED), x, x, summaries)


def bank(counts, task="t", **options):
    parts = [held(x, points(x, count, task, **options), task) for x, count in counts.items()]
    return EmbeddingBank.join(parts)


def changed(files, change, progress=None):
    """Returns the fit of `change(state)`, where `files` hold the state."""
    parent = StoredState.from_files(files) if files else StoredState.empty(WIDTH)
    return refit(change(parent.state), parent, progress or Progress())


def fitted(images, files=None):
    return changed(files, lambda state: state.adding(images, {})).files


def answers(files, x):
    """Returns the points' probabilities and familiarities."""
    return PoolPredictor.from_files(files).route(x).classify(Features([], x, x[:, None]))

"""Teaching and asking many short-lived models through the library."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from benchmarks.harness import Labelled, as_tar
from coen import Backbone, LearnResult, Model
from coen.backbone.tokens import GoesOn, Tokens
from coen.data.images import Pixels
from coen.inference import Prediction


def find_domains(data: Path) -> dict[str, Path]:
    return {path.name.partition(".")[0]: path for path in sorted(data.glob("*.tar.gz"))}


class CachingBackbone(Backbone):
    """Encodes each image once, though many models learn it and are asked about it."""

    tokens: dict[bytes, Tokens]

    def encode_remaining(self, pixels: Sequence[Pixels], goes_on: GoesOn | None) -> Tokens | None:
        keys = [image.tobytes() for image in pixels]
        if new := {key: x for key, x in zip(keys, pixels, strict=True) if key not in self.tokens}:
            encoded = super().encode_remaining(list(new.values()), None)
            assert encoded is not None
            self.tokens.update(zip(new, encoded.unbind(), strict=True))
        tokens = Tokens.join([self.tokens[key] for key in keys])
        return tokens.remaining(goes_on) if goes_on else tokens


@contextmanager
def new_model(backbone: Backbone) -> Iterator[Model]:
    with tempfile.TemporaryDirectory() as store:
        yield Model(store, backbone=backbone)


@contextmanager
def archive_of(images: Sequence[Labelled]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        Path(archive.name).write_bytes(as_tar(images))
        yield archive.name


def teach(model: Model, images: Sequence[Labelled]) -> LearnResult:
    with archive_of(images) as task:
        return model.learn(task)


def ask(model: Model, images: Sequence[Labelled], version: int = 1) -> list[Prediction]:
    return model.classify([image.data for image in images], top_k=1, version=version)


def accuracy(answers: Sequence[Prediction], images: Sequence[Labelled]) -> float:
    return fmean(x.label == image.label for x, image in zip(answers, images, strict=True))


def drawn(images: Sequence[Labelled], count: int, seed: int) -> list[Labelled]:
    """Returns `count` images of each label."""
    labels, generator = sorted({image.label for image in images}), random.Random(seed)
    by_label = ([x for x in images if x.label == label] for label in labels)
    return [image for own in by_label for image in generator.sample(own, count)]

"""The labelled images of a benchmark: which are for training, and which for testing."""

import hashlib
import mimetypes
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from coen.data.archives import ARCHIVE_SUFFIXES
from coen.data.dataset import find_labelled
from coen.data.files import Contents, File, open_files
from coen.data.labelled import Dataset
from coen.data.labelling.splits import MissingSplitError
from coen.data.labels import check_labels
from coen.errors import InvalidInputError
from coen.wording import some
from coen_schema.reading import Skipped

TEST_SHARE = 0.2

Images = dict[str, File]
"""By the hash of their contents."""


class TrainTest(NamedTuple):
    """For each label, its images in the seed's order."""

    train: dict[str, list[File]]
    test: dict[str, list[File]]


@dataclass
class _Label:
    train: Images = field(default_factory=dict)
    test: Images = field(default_factory=dict)
    unsplit: Images = field(default_factory=dict)


class Corpus:
    def __init__(self) -> None:
        self._labels: dict[str, _Label] = defaultdict(_Label)
        self.skipped: list[Skipped] = []

    @property
    def labels(self) -> list[str]:
        """The labels with training images: source by source, and by name within each."""
        return [label for label, own in self._labels.items() if own.train or own.unsplit]

    def add(self, files: Contents) -> None:
        train = find_labelled(files, "train")
        try:
            test = find_labelled(files, "test")
        except MissingSplitError:
            test = train
        if test.labelled == train.labelled:
            self._add(train, "unsplit")
        else:
            self._add(train, "train")
            self._add(test, "test")

    def _add(self, dataset: Dataset, part: str) -> None:
        # Both splits list what belongs to neither.
        self.skipped = [*{x.name: x for x in self.skipped + dataset.skipped}.values()]
        for file, label in sorted(dataset.labelled, key=lambda item: item[1]):
            try:
                digest = hashlib.sha256(file.read()).hexdigest()
            except InvalidInputError as error:
                self.skipped.append(Skipped(name=file.name, reason=str(error)))
            else:  # Copies count once, so that none is on both sides of a split made here.
                getattr(self._labels[label], part).setdefault(digest, file)

    def digest(self) -> str:
        """Hashes the images, their labels and their split, and not the file names."""
        contents = [(x, list(map(sorted, vars(own).values()))) for x, own in self._labels.items()]
        return hashlib.sha256(repr(contents).encode()).hexdigest()

    def split(self, seed: int) -> TrainTest:
        train, test = {}, {}
        for label in self.labels:
            own = self._labels[label]
            unsplit = _shuffled(own.unsplit, seed)
            tested = min(max(round(TEST_SHARE * len(unsplit)), 1), max(len(unsplit) - 1, 0))
            train[label] = _shuffled(own.train, seed) + unsplit[tested:]
            test[label] = _shuffled(own.test, seed) + unsplit[:tested]
        return TrainTest(train, test)

    def check(self) -> None:
        check_labels(self._labels)
        if untaught := sorted(self._labels.keys() - set(self.labels)):
            raise InvalidInputError(
                f"These labels have test images but none to train on: {some(untaught)}."
            )


@contextmanager
def open_corpus(paths: Sequence[Path]) -> Iterator[Corpus]:
    """Opens folders or archives of labelled images, or folders of such archives."""
    corpus = Corpus()
    with ExitStack() as stack:
        for source in (source for path in paths for source in _sources(path)):
            corpus.add(stack.enter_context(open_files(source)))
        corpus.check()
        yield corpus


def _sources(path: Path) -> list[Path]:
    inside = sorted(x for x in path.iterdir() if x.name[0] != ".") if path.is_dir() else []
    archives = [x for x in inside if x.name.lower().endswith(ARCHIVE_SUFFIXES)]
    kinds = ("folder" if x.is_dir() else mimetypes.guess_type(x)[0] or "" for x in inside)
    has_own_images = any(kind.startswith(("folder", "image/")) for kind in kinds)
    return archives if archives and not has_own_images else [path]


def _shuffled(images: Images, seed: int) -> list[File]:
    def rank(digest: str) -> bytes:
        return hashlib.sha256(f"{seed} {digest}".encode()).digest()

    return [images[digest] for digest in sorted(images, key=rank)]

"""Loading a task's images for a recipe."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from torch import Tensor

from coen.backbone import Backbone
from coen.backbone.tokens import Tokens
from coen.data.dataset import Dataset
from coen.data.files import File
from coen.data.images import Pixels
from coen.errors import InvalidInputError
from coen.progress import Progress
from coen.store.examples import Example
from coen_schema.report import Skipped


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    tokens: Tokens

    @property
    def queries(self) -> Tensor:
        return self.tokens.query.cpu()


class TaskLoader:
    """Encodes the images that are new to a model, and records which were learnt or skipped."""

    def __init__(
        self,
        task_id: str,
        dataset: Dataset,
        held: Mapping[str, str],
        backbone: Backbone,
        progress: Progress,
        replace: bool = False,
    ) -> None:
        """`held` gives the label of every image that the model holds, by hash."""
        self.replace = replace
        self.progress = progress
        self.skipped = list(dataset.skipped)
        self.learnt: list[Example] = []
        self.already_held: list[Example] = []
        self._unreadable: list[Skipped] = []
        self._backbone = backbone

        copies: dict[str, list[tuple[File, str]]] = defaultdict(list)
        for file, label in dataset.labelled:
            progress.advance("checking files")
            try:
                copies[hashlib.sha256(file.read()).hexdigest()].append((file, label))
            except InvalidInputError as error:
                self._skip(file, str(error))

        # Hash order makes the model independent of file names and of the archive's order.
        by_label: dict[str, list[tuple[File, Example]]] = defaultdict(list)
        for sha256, ((file, label), *others) in sorted(copies.items()):
            if rivals := sorted({other for _, other in others} - {label}):
                for copy, _ in copies[sha256]:
                    self._skip(copy, f"The same file is under {label!r} and {rivals[0]!r}.")
                continue
            reason = f"The file is a copy of {file.name}."
            self.skipped += [Skipped(name=copy.name, reason=reason) for copy, _ in others]
            example = Example(file.name, sha256, label, task_id)
            if held.get(sha256) == label:
                self.already_held.append(example)
            else:
                by_label[label].append((file, example))
        # Labels take turns, so that the first images of a large task are a balanced sample.
        turns = zip_longest(*(by_label[label] for label in sorted(by_label)))
        self._pending = [item for turn in turns for item in turn if item]
        self._files = {example: file for file, example in self._pending}
        progress.expect(len(self))

    def __len__(self) -> int:
        """How many files are new to the model, unreadable ones too."""
        return len(self._pending)

    def read(self, example: Example) -> bytes:
        return self._files[example].read()

    def decode(self, data: bytes) -> Pixels:
        return self._backbone.decode(data)

    @property
    def usable(self) -> list[Example]:
        """The images that were learnt or already held. It is complete once `batches` has ended."""
        return self.learnt + self.already_held

    def batches(self) -> Iterator[Batch]:
        """Yields the readable images' tokens. Raises at the end if most images were unusable."""
        for examples, pixels in self.decoded():
            yield Batch(examples, self._backbone.encode(pixels))

    def decoded(self) -> Iterator[tuple[list[Example], list[Pixels]]]:
        files = (((file, example), file.read()) for file, example in self._pending)
        for batch in self._backbone.decode_batches(files):
            for (file, _), reason in batch.failures:
                self._skip(file, reason)
            if examples := [example for _, example in batch.items]:
                self.learnt += examples
                yield examples, batch.pixels
            self.progress.advance("reading images", batch.attempted)
        self._check_mostly_usable()

    def _skip(self, file: File, reason: str) -> None:
        self.skipped.append(Skipped(name=file.name, reason=reason))
        # Notes and annotations lying among the images do not count against the task.
        if not file.is_named_as_other:
            self._unreadable.append(self.skipped[-1])

    def _check_mostly_usable(self) -> None:
        usable = len(self.usable)
        if usable == 0 or len(self._unreadable) > usable:
            first = (self._unreadable or self.skipped)[0]
            raise InvalidInputError(
                f"Nothing was learnt, because only {usable} of {usable + len(self.skipped)} files "
                f"are usable images. {first.name}: {first.reason}"
            )

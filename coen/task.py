"""Loading a task's images for a recipe."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import batched, zip_longest

from torch import Tensor

from coen.backbone import Backbone
from coen.backbone.tokens import Tokens
from coen.data.images import Pixels
from coen.data.labelled import Dataset
from coen.data.screening import Distinct, Screening
from coen.progress import Progress
from coen.store.examples import Example
from coen_schema.reading import Reading

_MANY_LABELS = 100
_IMAGES_A_TURN = 5
"""One for each fold."""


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
        model: str = "",
    ) -> None:
        """`held` gives the label of every image that the model holds, by hash."""
        self.replace = replace
        self.model = model
        """It tells models apart, also those of one name in different stores."""
        self.progress = progress
        self.backbone = backbone
        """It has the model's own preprocessing."""
        self.learnt: list[Example] = []
        self.already_held: list[Example] = []
        self._task_id = task_id
        self._screening = Screening(dataset, partial(progress.advance, "checking files"))
        self.skipped = self._screening.skipped

        # Hash order makes the model independent of file names and of the archive's order.
        by_label: dict[str, list[Distinct]] = defaultdict(list)
        for item in sorted(self._screening.distinct, key=lambda item: item.sha256):
            if held.get(item.sha256) == item.label:
                self.already_held.append(self._example(item))
            else:
                by_label[item.label].append(item)
        self._pending = {item.sha256: item for item in _in_turns(by_label)}
        progress.expect(len(self))

    def __len__(self) -> int:
        """How many files are new to the model, unreadable ones too."""
        return len(self._pending)

    def read(self, example: Example) -> bytes:
        return self._pending[example.sha256].file.read()

    def decode(self, data: bytes) -> Pixels:
        return self.backbone.decode(data)

    @property
    def examples(self) -> list[Example]:
        """All of the task's images, with any that will prove unreadable."""
        return list(map(self._example, self._screening.distinct))

    @property
    def usable(self) -> list[Example]:
        """The images that were learnt or already held. It is complete once `batches` has ended."""
        return self.learnt + self.already_held

    @property
    def reading(self) -> Reading:
        return self._screening.reading(example.label for example in self.usable)

    def batches(self) -> Iterator[Batch]:
        """Yields the readable images' tokens. Raises at the end if most images were unusable."""
        for examples, pixels in self.decoded():
            yield Batch(examples, self.backbone.encode(pixels))

    def decoded(self) -> Iterator[tuple[list[Example], list[Pixels]]]:
        for batch in self._screening.decoded(self._pending.values(), self.backbone.decode_batches):
            if examples := list(map(self._example, batch.items)):
                self.learnt += examples
                yield examples, batch.pixels
            self.progress.advance("reading images", batch.attempted)
        self._screening.check_mostly_usable(len(self.usable))

    def _example(self, item: Distinct) -> Example:
        return Example(item.file.name, item.sha256, item.label, self._task_id)


def _in_turns(by_label: Mapping[str, list[Distinct]]) -> list[Distinct]:
    """Labels take turns, so that the first images of a large task are a balanced sample.

    Of many labels, the sample has some in depth: with one image of each, none could be held out.
    """
    groups, size = [by_label[label] for label in sorted(by_label)], 1
    if len(groups) > _MANY_LABELS:
        groups.sort(key=lambda own: (-min(len(own), _IMAGES_A_TURN), own[0].sha256))
        size = _IMAGES_A_TURN
    turns = zip_longest(*(batched(own, size, strict=False) for own in groups), fillvalue=())
    return [item for turn in turns for some in turn for item in some]

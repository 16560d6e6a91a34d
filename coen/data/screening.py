"""Which of a dataset's files can be used: not copies, not under two labels, and readable."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from coen.data.files import File
from coen.data.images import decode
from coen.data.labelled import Dataset
from coen.data.labels import check_labels
from coen.data.loader import DecodedBatch, decode_batches
from coen.errors import InvalidInputError
from coen.wording import count
from coen_schema.reading import DryRun, Reading, Skipped

_CHECKED_SIZE = 32
_CHECKED_AT_ONCE = 64


class Distinct(NamedTuple):
    file: File
    label: str
    sha256: str


type Decode = Callable[[Iterable[tuple[Distinct, bytes]]], Iterator[DecodedBatch[Distinct]]]


class Screening:
    """Records what is skipped, first as it hashes the files and then as they are decoded."""

    def __init__(self, dataset: Dataset, on_file: Callable[[], None] = lambda: None) -> None:
        self.skipped = list(dataset.skipped)
        self._unusable: list[Skipped] = []
        self._notes = dataset.notes
        self._steps: Counter[str] = Counter()

        copies: dict[str, list[tuple[File, str]]] = defaultdict(list)
        for file, label in dataset.labelled:
            on_file()
            try:
                copies[file.sha256 or hashlib.sha256(file.read()).hexdigest()].append((file, label))
            except InvalidInputError as error:
                self._skip(file, str(error))

        self.distinct: list[Distinct] = []
        for sha256, ((file, label), *others) in copies.items():
            if rivals := sorted({other for _, other in others} - {label}):
                for copy, _ in copies[sha256]:
                    self._skip(copy, f"The same file is under {label!r} and {rivals[0]!r}.")
                continue
            reason = f"The file is a copy of {file.name}."
            self.skipped += [Skipped(name=copy.name, reason=reason) for copy, _ in others]
            self.distinct.append(Distinct(file, label, sha256))

    def decoded(
        self, items: Iterable[Distinct], decode: Decode
    ) -> Iterator[DecodedBatch[Distinct]]:
        for batch in decode((item, item.file.read()) for item in items):
            for item, reason in batch.failures:
                self._skip(item.file, reason)
            self._steps += batch.steps
            yield batch

    def check_mostly_usable(self, usable: int) -> None:
        if usable == 0 or len(self._unusable) > usable:
            first = (self._unusable or self.skipped)[0]
            raise InvalidInputError(
                f"Nothing was learnt, because only {usable} of {usable + len(self._unusable)} "
                f"files are usable images. {first.name}: {first.reason}"
            )

    def reading(self, labels: Iterable[str]) -> Reading:
        """`labels` has the label of each usable image."""
        steps = [f"For {count(n, 'image')}, {step}." for step, n in self._steps.most_common()]
        return Reading(notes=[*self._notes, *steps], labels=Counter(sorted(labels)))

    def _skip(self, file: File, reason: str) -> None:
        self.skipped.append(Skipped(name=file.name, reason=reason))
        self._unusable.append(self.skipped[-1])


def dry_run(dataset: Dataset, known: Collection[str], preprocessing: str) -> DryRun:
    """Reads and decodes every file as learning would. `known` is the model's labels."""
    check_labels([*known, *(label for _, label in dataset.labelled)])
    screening = Screening(dataset)
    batches = screening.decoded(
        screening.distinct,
        lambda files: decode_batches(files, _CHECKED_SIZE, _CHECKED_AT_ONCE, preprocessing),
    )
    usable = [item for batch in batches for item in batch.items]
    screening.check_mostly_usable(len(usable))
    reading, first = screening.reading(x.label for x in usable), {x.label: x for x in usable[::-1]}
    return DryRun(
        **dict(reading),
        images=len(usable),
        examples={label: first[label].file.name for label in reading.labels},
        new_labels=sorted(reading.labels.keys() - set(known)),
        skipped=screening.skipped,
    )


def check_has_an_image(dataset: Dataset) -> None:
    flaws = []
    for file, _ in dataset.labelled:
        try:
            decode(file.read(), size=1)
        except InvalidInputError as error:
            flaws.append(f"{file.name}: {error}")
        else:
            return
    raise InvalidInputError(f"No file is a usable image. {flaws[0]}")

"""Which image has which label in a folder or archive. One with several readings is refused."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from coen.data.archives import ARCHIVE_SUFFIXES
from coen.data.files import Contents, local_file, open_files
from coen.data.labelled import Dataset
from coen.data.labelling.by_folders import by_folders
from coen.data.labelling.by_label_files import by_label_files
from coen.data.labelling.label_file import Listing, Reader
from coen.data.labelling.listings import Unused, read_listings
from coen.data.labelling.selection import parts_of
from coen.data.labelling.splits import Split, find_places
from coen.data.labels import check_labels
from coen.errors import InvalidInputError
from coen.wording import count, some
from coen_schema.reading import ReadOptions, Skipped, first_problem

NO_OPTIONS = ReadOptions()


type Source = Path | IO[bytes] | Dataset


def read_options(arguments: Mapping[str, object]) -> ReadOptions:
    try:
        return ReadOptions.model_validate(arguments)
    except ValidationError as error:
        raise InvalidInputError(first_problem(error)) from None


@contextmanager
def open_dataset(
    source: Source, split: Split, options: ReadOptions = NO_OPTIONS, known: Collection[str] = ()
) -> Iterator[Dataset]:
    """`known` is the model's labels, which can settle how an input is meant."""
    if isinstance(source, Dataset):
        yield source
        return
    # An upload is never a path, so it cannot name a file of the server's.
    options, outside = options.beside(source) if isinstance(source, Path) else (options, None)
    with open_files(source, options.encoding) as contents:
        contents.files.extend([local_file(outside, outside.name)] if outside else [])
        yield find_labelled(contents, split, options, known)


def find_labelled(
    contents: Contents, split: Split, options: ReadOptions = NO_OPTIONS, known: Collection[str] = ()
) -> Dataset:
    """Labels the images by label files or by folders. Of several splits, it takes only `split`."""
    images = [file for file in contents.files if file.is_image]
    others = [file for file in contents.files if not file.is_image]
    if not images:
        found = some([x.name for x in contents.skipped] + [x.name for x in others])
        raise InvalidInputError(
            "No labelled images were found. Put each image in a folder named for its label: "
            f"<label>/<image>.{f' There is only: {found}.' * bool(found)}"
        )
    by_folder = find_places({image.parts[:-1] for image in images})
    places = {image: by_folder[image.parts[:-1]] for image in images}
    listings, unused = read_listings(others, Reader(places, options, known))
    with_labels = [listing for listing in listings if listing.has_labels]
    parts = parts_of(places, listings, split if options.labels_file else None)
    try:
        if with_labels:
            dataset = by_label_files(with_labels, parts, split, options)
        else:
            dataset = by_folders(places, parts, split, options.level, known)
            _check_no_labels_were_missed(dataset, unused, options)
    except InvalidInputError as error:
        raise type(error)(" ".join([*_what_was_not_used(listings, unused), str(error)])) from None
    check_labels(label for _, label in dataset.labelled)
    return Dataset(
        dataset.labelled,
        [
            *dataset.skipped,
            *contents.skipped,
            *(Skipped(name=x.file.name, reason=x.reason) for x in unused),
        ],
        [
            *_notes_of(with_labels),
            *dataset.notes,
            *_notes_of([x for x in listings if not x.has_labels]),
        ],
    )


def _check_no_labels_were_missed(
    found: Dataset, unused: list[Unused], options: ReadOptions
) -> None:
    """A lone folder beside a failed export is most likely no label."""
    labels = sorted({label for _, label in found.labelled})
    is_doubtful = any(x.seems_meant or (len(labels) == 1 and x.may_hold_labels) for x in unused)
    if is_doubtful and not options.level:
        raise InvalidInputError(
            f"The labels could be the folders ({some(labels)}), which `--level -1` chooses, or in "
            "a file that could not be used."
        )


def _what_was_not_used(listings: list[Listing], unused: list[Unused]) -> list[str]:
    by_reason = {x.reason: x.file.name for x in unused[::-1] if x.may_hold_labels}
    hints = [f"{name} gives no image a label. {reason}" for reason, name in by_reason.items()]
    hints += [
        f"{x.file.name} is not opened, since there are images beside it. Unpack it."
        for x in unused
        if x.file.name.lower().endswith(ARCHIVE_SUFFIXES)
    ]
    hints += [
        f"{x.notes[0]} `--label-column` chooses a column of labels."
        for x in listings
        if not x.has_labels
    ]
    return hints[:3]


def _notes_of(listings: list[Listing]) -> list[str]:
    more = [f"{count(len(listings) - 8, 'more label file')} were read."] * (len(listings) > 8)
    return [note for listing in listings[:8] for note in listing.notes] + more

"""Finding an input's label files."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coen.data.files import File, split_path
from coen.data.labelling.label_file import Listing, Reader, UnusedError
from coen.data.labelling.names import words
from coen.data.labelling.tables import DELIMITED, TABLE_SUFFIXES, WORKBOOKS
from coen.data.labels import printable
from coen.errors import InvalidInputError
from coen.wording import some

_PLACEHOLDERS = re.compile(r"submi|template|prediction", re.IGNORECASE)
_ABOUT_LABELS = re.compile(r"label|annot|metadata\.|truth", re.IGNORECASE)
_OTHER_DATA = (
    ".xml",
    ".yaml",
    ".yml",
    ".parquet",
    ".mat",
    ".npy",
    ".npz",
    ".pkl",
    ".numbers",
    ".h5",
)


class Unused(NamedTuple):
    """A file that is neither an image nor a label file that was read."""

    file: File
    reason: str
    seems_meant: bool = False
    """It gives labels to images, but could not be used."""

    @property
    def may_hold_labels(self) -> bool:
        suffix = self.file.suffix
        is_data = suffix in TABLE_SUFFIXES + _OTHER_DATA and _ABOUT_LABELS.search(self.file.name)
        return bool(self.seems_meant or suffix in DELIMITED + WORKBOOKS or is_data)


def read_listings(files: Sequence[File], reader: Reader) -> tuple[list[Listing], list[Unused]]:
    """Reads those of the files, none of them an image, that are label files."""
    options = reader.options
    chosen = _chosen(files, options.labels_file) if options.labels_file else None
    stems = {_stem(image) for image in reader.places} if files else set()
    listings, unused = [], []
    for file in files:
        try:
            if file is not chosen:
                _check_worth_reading(file, stems, chosen)
            listings += reader.read(file, gives_labels=not options.level and chosen in (None, file))
        except UnusedError as error:
            if file is chosen:
                raise InvalidInputError(f"{file.name} gives no image a label. {error}") from None
            if _is_about_splits(file) and options.split_column != "none":
                raise InvalidInputError(
                    f"{file.name} seems to say which images are for testing. {error} Give a CSV "
                    "with a `split` column in its place, or `--split-column none` to read all."
                ) from None
            unused.append(Unused(file, str(error), error.seems_meant))
    name = (options.split_column or "").partition("=")[0]
    if "=" in (options.split_column or "") and not any(y.part for x in listings for y in x.rows):
        raise InvalidInputError(f"No file that names the images has the column {name!r}.")
    if options.label_column and not any(x.has_labels for x in listings):
        wanted = f"the column {options.label_column!r}"
        found = " ".join(note for listing in listings for note in listing.notes)
        raise InvalidInputError(
            f"No label file that names the images has {wanted}. {found}".strip()
        )
    return listings, unused


def _check_worth_reading(file: File, stems: Collection[str], chosen: File | None) -> None:
    if file.suffix not in TABLE_SUFFIXES + _OTHER_DATA:
        raise UnusedError("The file is not an image.")
    if (
        file.suffix not in DELIMITED + WORKBOOKS
        and not _stem(file).isalpha()
        and _stem(file) in stems
    ):
        raise UnusedError(
            "Annotations of one image, as YOLO and Pascal VOC write them, are not read."
        )
    if chosen and not _is_about_splits(file):
        raise UnusedError(f"Only {chosen.name} was to be read.")
    if file.suffix in _OTHER_DATA:
        raise UnusedError(f"Labels are not read from a {file.suffix} file. A CSV would do.")
    if _PLACEHOLDERS.search(file.parts[-1]):
        raise UnusedError(
            "A sample submission or a list of predictions holds placeholders or guesses."
        )


def _is_about_splits(file: File) -> bool:
    is_data = file.suffix in TABLE_SUFFIXES + _OTHER_DATA
    return is_data and bool({"split", "splits", "partition"} & set(words(file.parts[-1])))


def _chosen(files: Sequence[File], name: str) -> File:
    parts = split_path(name)
    exact = [file for file in files if file.parts == parts][-1:]
    found = exact or [file for file in files if file.parts[-len(parts) :] == parts]
    if len(found) != 1:
        choices = [x.name for x in found or files if x.suffix in TABLE_SUFFIXES]
        raise InvalidInputError(
            f"{'More than one' if found else 'No'} label file in the input is named "
            f"{printable(name)!r}. There are: {some(choices) or 'none'}."
        )
    return found[0]


def _stem(file: File) -> str:
    return file.parts[-1].partition(".")[0]

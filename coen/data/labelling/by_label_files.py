"""Labelling images by what their label files say."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from coen.data.files import File
from coen.data.labelled import Dataset
from coen.data.labelling.label_file import Listing
from coen.data.labelling.selection import select, skipped_beside
from coen.data.labelling.splits import Part, Split
from coen.data.labels import printable
from coen.errors import InvalidInputError
from coen.wording import some
from coen_schema.reading import ReadOptions, Skipped

_CONFLICTS = 0.1
"""Up to this share of the images, one with two labels is a slip, and is skipped."""


def by_label_files(
    listings: list[Listing], parts: Mapping[File, Part | None], split: Split, options: ReadOptions
) -> Dataset:
    mentions = {row.image: (x.name, row.number) for x in listings for row in x.rows if row.image}
    has_label = {row.image for x in listings for row in x.rows if row.image and row.label}
    parts = {x: None if part == "other" and x in mentions else part for x, part in parts.items()}
    chosen, notes = select(parts, has_label, split)
    images = {image for image, part in parts.items() if part in chosen}
    labelled = _joined_labels(listings, images)
    names = some([listing.name for listing in listings])

    def reason(image: File) -> str:
        if image in mentions:
            return "{}, row {} gives it no label.".format(*mentions[image])
        return f"It is not in {names}."

    left = [image for image in parts if image in images and image not in has_label]
    skipped = [Skipped(name=image.name, reason=reason(image)) for image in left]
    if not labelled:
        raise InvalidInputError(f"No image has a label. {skipped[0].name}: {skipped[0].reason}")
    if not options.labels_file:
        _check_folders_agree(labelled, names)
        if sum(image not in mentions for image in left) > len(labelled):
            raise InvalidInputError(
                f"{names} labels only {len(labelled):,} of {len(images):,} images. To use only "
                "those, give it as `--labels-file`. If the folders are the labels, give `--level`."
            )
    return Dataset(
        labelled, skipped + _rows_without_image(listings, chosen) + skipped_beside(parts), notes
    )


def _joined_labels(listings: Iterable[Listing], images: Collection[File]) -> list[tuple[File, str]]:
    """Returns each label that the listings give one of the images."""
    first: dict[File, tuple[str, str, int]] = {}
    rivals: dict[tuple[File, str], str] = {}
    for listing in listings:
        for row in listing.rows:
            if not (row.label and row.image and row.image in images):
                continue
            label, name, number = first.setdefault(row.image, (row.label, listing.name, row.number))
            if label != row.label:
                conflict = (
                    f"{row.image.name} has several labels: {label!r} in {name}, row {number}, and "
                    f"{row.label!r} in {listing.name}, row {row.number}."
                )
                if name != listing.name:
                    raise InvalidInputError(f"{conflict} Choose a file with `--labels-file`.")
                rivals[row.image, row.label] = conflict
    if len({image for image, _ in rivals}) > _CONFLICTS * len(first):
        raise InvalidInputError(f"{next(iter(rivals.values()))} An image can have only one label.")
    pairs = [(image, label) for image, (label, *_) in first.items()]
    return sorted([*pairs, *rivals], key=lambda pair: pair[0].parts)


def _check_folders_agree(labelled: Sequence[tuple[File, str]], name: str) -> None:
    labels = {label for _, label in labelled}
    for image, label in labelled:
        if (folder := "".join(image.parts[-2:-1])) in labels and label not in image.parts[:-1]:
            raise InvalidInputError(
                f"{name} labels {image.name} as {label!r}, but it lies in the folder {folder!r}. "
                f"Choose the file with `--labels-file`, or the folders with `--level -1`."
            )


def _rows_without_image(listings: Iterable[Listing], parts: Collection[object]) -> list[Skipped]:
    return [
        Skipped(
            name=printable(row.path) or listing.name,
            reason=f"{listing.name}, row {row.number} names it, but there is no such image."
            if row.path
            else f"Row {row.number} names no image.",
        )
        for listing in listings
        for row in listing.rows
        if not row.image and row.part in parts
    ]

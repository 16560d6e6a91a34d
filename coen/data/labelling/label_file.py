"""What one label file says about the images."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from coen.data.files import File
from coen.data.labelling import columns
from coen.data.labelling.cells import missing_values, several_labels, without_brackets
from coen.data.labelling.finder import Finder
from coen.data.labelling.grid import Column, Grid, as_grid
from coen.data.labelling.names import is_container, is_date, words
from coen.data.labelling.splits import Part, Place, named_part
from coen.data.labelling.tables import DELIMITED, JSON, WORKBOOKS, Rows, read_tables
from coen.data.labels import is_undecoded, printable
from coen.errors import InvalidInputError
from coen.wording import count, some
from coen_schema.reading import ReadOptions

_SAMPLED_ROWS = 200
_FEW_ROWS = 8
_NESTED_LABELS = re.compile(
    rb'"(categories|annotations|choices|classes|classifications|class-name)"\s*:'
)


class UnusedError(Exception):
    """The file gives nothing. If it `seems_meant` to, the folders may not be the labels either."""

    def __init__(self, reason: str, seems_meant: bool = False) -> None:
        super().__init__(reason)
        self.seems_meant = seems_meant


class Row(NamedTuple):
    number: int
    path: str
    image: File | None
    label: str
    """Empty where the cell is, or says that there is none."""
    part: Part | None


class Listing(NamedTuple):
    name: str
    rows: list[Row]
    has_labels: bool
    """Without, it can still say which split each image is in."""
    notes: list[str]


@dataclass(frozen=True)
class Reader:
    places: Mapping[File, Place]
    """Of every image."""
    options: ReadOptions
    known: Collection[str]

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.places)

    @cached_property
    def _folder_names(self) -> list[str]:
        return sorted(
            {_named_folder(x) for x in set(self.places.values()) if x.part != "other"} - {""}
        )

    def read(self, file: File, gives_labels: bool) -> list[Listing]:
        """Returns a listing for each of the file's tables that names images."""
        is_sheet = file.suffix in DELIMITED + WORKBOOKS or bool(self.options.labels_file)
        try:
            tables = read_tables(file, self.options.encoding, self._score)
        except InvalidInputError as error:
            raise UnusedError(str(error), is_sheet or file.suffix == ".jsonl") from None
        grids = [as_grid(table, self._finder) for table in tables]
        listings = [x for grid in grids if (x := self._listing(grid, file, is_sheet, gives_labels))]
        is_nested = file.suffix in JSON and _NESTED_LABELS.search(file.read())
        if is_nested and gives_labels and not any(x.has_labels for x in listings):
            reason = "Labels that are nested, as COCO and labelling tools write them, are not read."
            raise UnusedError(f"{reason} A CSV would do.", seems_meant=True)
        if not self.options.label_column:
            _check_sheets_are_no_labels(grids, listings)
        if listings:
            return listings
        if files := next(filter(None, map(columns.looks_like_labels, grids)), None):
            first = printable(next(iter(files.values)))[:200]
            advice = " Give its `--encoding`." if any(map(is_undecoded, files.values)) else ""
            raise UnusedError(f"Its names, such as {first!r}, match no image.{advice}", True)
        raise UnusedError("It names none of the images.")

    def _score(self, rows: Rows) -> float:
        """Counts the rows that name an image, and a little more for each that has other cells."""
        some_rows = rows[:: 1 + len(rows) // (10 * _SAMPLED_ROWS)]
        hits = [row for row in some_rows if any(map(self._finder.has, row))]
        return len(hits) + (sum(len(row) > 1 for row in hits or some_rows) / (len(some_rows) + 1))

    def _listing(
        self, grid: Grid, file: File, is_sheet: bool, gives_labels: bool
    ) -> Listing | None:
        home, options = file.parts[:-1], self.options

        def same(a: Column, b: Column) -> bool:
            pairs = zip(a.cells[:_SAMPLED_ROWS], b.cells, strict=False)
            return all(
                self._finder.find(x, home, True) == self._finder.find(y, home, True)
                for x, y in pairs
            )

        files = grid.named(options.file_column) or columns.file_column(grid, self._finder, same)
        # A list of numbered classes seems to name numbered images.
        if files is None or (
            not is_sheet
            and files.is_numbers
            and files.heading is None
            and 2 * len(files.cells) < len(self.places)
        ):
            return None
        others = [column for column in grid.columns if column is not files]
        chosen = grid.named(options.label_column) if gives_labels else None
        split_name, is_valued, training = (options.split_column or "").partition("=")
        splits, own_part = grid.named(split_name), None
        if split_name != "none":
            splits = splits or columns.split_column(grid, [x for x in others if x is not chosen])
            own_part = named_part(grid.title) or (
                None if options.labels_file else named_part(file.parts[-1])
            )
        parts = [own_part] * len(files.cells)
        if splits:
            is_named = is_valued and splits is grid.named(split_name)
            parts = columns.parts_in(splits, grid, training if is_named else None)
        images = self._images(grid, files, parts, home)
        if not _is_a_listing(images, len(self.places), is_sheet):
            return None

        others = [column for column in others if column is not splits]
        sources = [chosen] if chosen else []
        if gives_labels and not options.label_column:
            sources = self._label_columns(grid, others, images, is_sheet)
        labels = self._labels(grid, sources) if sources else [""] * len(images)
        for name in filter(None, (options.file_column, None if is_valued else split_name)):
            if sources and name != "none" and not grid.named(name):
                raise InvalidInputError(
                    f"{grid.name} has no column {name!r}. It has {grid.describe(grid.columns)}."
                )
        if sources and grid.overfull_row:
            raise InvalidInputError(
                f"{grid.name}, row {grid.overfull_row} has a cell too many. "
                "Put its label in quotes."
            )
        for number, path, label, image in zip(
            grid.row_numbers, files.cells, labels, images, strict=True
        ):
            if is_undecoded(label) or (not image and is_undecoded(path)):
                raise InvalidInputError(
                    f"{grid.name}, row {number} is not {options.encoding or 'UTF-8'}. Save it as "
                    "'CSV UTF-8', or give its encoding, such as `--encoding cp1252`."
                )
        rows = map(Row, grid.row_numbers, files.cells, images, labels, parts, strict=True)
        unused = [column for column in others if column not in sources]
        notes = _notes(grid, files, sources, splits, unused, parts.count(None))
        return Listing(grid.name, list(rows), bool(sources), notes)

    def _images(
        self, grid: Grid, files: Column, parts: list[Part | None], home: tuple[str, ...]
    ) -> list[File | None]:
        find = self._finder.find
        anywhere = not any(find(cell, home) for cell in files.values)
        images = []
        for number, cell, part in zip(grid.row_numbers, files.cells, parts, strict=True):
            found = find(cell, home, anywhere)
            if len(found) > 1:  # train/1.jpg and test/1.jpg. Only the first tends to have labels.
                found = [x for x in found if self.places[x].part != "other"] or found
                found = [x for x in found if self.places[x].part == (part or "train")] or found
            if len(found) > 1 and self.options.level:
                raise UnusedError("Its names fit several images.")
            if len(found) > 1:
                raise InvalidInputError(
                    f"{grid.name}, row {number}: {printable(cell)!r} could be {found[0].name} or "
                    f"{found[1].name}. Write its whole path, or give `--level` if the folders are "
                    "the labels."
                )
            images.append(found[0] if found else None)
        return images

    def _label_columns(
        self, grid: Grid, others: list[Column], images: list[File | None], is_sheet: bool
    ) -> list[Column]:
        """Returns the column of labels, or the one-hot columns, or none."""
        candidates, flags = columns.label_candidates(others), columns.one_hot_columns(others)
        if not is_sheet:  # A text in which each image has a word of its own is no label file.
            candidates = [x for x in candidates if x.is_kind or not _is_all_distinct(x.cells)]
        if len(candidates) == 1 and candidates[0].is_label:
            return candidates
        is_one_hot = bool(flags) and all(x in flags for x in candidates)
        choices = [flags] if is_one_hot else [[x] for x in candidates]

        folders = [_named_folder(self.places[image]) for image in images if image]
        names = self._folder_names
        has_rival = not self.options.labels_file and (
            len(names) > 1 or any(x in self.known for x in names)
        )
        if (
            has_rival
            and len(candidates) > 3
            and all(x.is_numbers and not x.heading for x in candidates)
        ):
            return []  # A box for each image.
        if has_rival:
            cells = [list(compress(columns.labels_in(x), images)) for x in choices]
            if folders in cells and sum(x.is_kind for x in candidates) < 2:
                return choices[cells.index(folders)]
            choices = [
                x
                for x, own in zip(choices, cells, strict=True)
                if x[0].is_kind or not _adds_nothing(own, folders)
            ]
        if len(choices) + has_rival > 1:
            among = grid.describe([column for choice in choices for column in choice])
            how = "`--labels-file` its 0-or-1 columns" if is_one_hot else "`--label-column` among"
            rival = f", or with `--level` the folders ({some(names)})" * has_rival
            raise InvalidInputError(
                f"In {grid.name}, no one column is headed `label`. "
                f"Choose with {how} {among}{rival}. `--labels-file` chooses another file."
            )
        return choices[0] if choices else []

    def _labels(self, grid: Grid, sources: list[Column]) -> list[str]:
        is_one_hot = len(sources) > 1
        labels = columns.labels_in(sources)
        distinct = set(labels) - {""}
        if is_one_hot:
            joined = min(distinct.difference(x.heading for x in sources), default=None)
        else:
            joined = several_labels(distinct, self.known, bool(self.options.label_column))
        if joined:
            is_text = not is_one_hot and not re.search(r"[|;\[{]", joined)
            advice = f" If that is one label, give `--label-column {sources[0].number}`." * is_text
            raise InvalidInputError(
                f"{grid.name}, row {grid.row_numbers[labels.index(joined)]} has several labels, "
                f"{printable(joined)!r}. An image can have only one label.{advice}"
            )
        missing = missing_values(distinct, self.known)
        return ["" if label in missing else without_brackets(label) for label in labels]


def _check_sheets_are_no_labels(grids: list[Grid], listings: list[Listing]) -> None:
    """Sheets named `cat` and `dog` are likelier the labels than a column that nothing marks."""
    with_labels = {listing.name for listing in listings if listing.has_labels}
    unsure = [x for x in grids if x.name in with_labels and not any(y.is_kind for y in x.columns)]
    if len({words(x.title) for x in unsure if not named_part(x.title)}) > 1:
        raise InvalidInputError(
            f"The labels could be the names {some([x.title for x in unsure])}, which are not read, "
            f"or a column of {unsure[0].name}. Add a column `label`, or give `--label-column`."
        )


def _is_a_listing(images: list[File | None], total: int, is_sheet: bool) -> bool:
    """False for a text that names an image by chance."""
    found = len(set(images) - {None})
    if is_sheet or found >= total / 2:
        return found > 0
    return 2 * sum(map(bool, images)) >= len(images) > 0


def _named_folder(place: Place) -> str:
    return next((x for x in reversed(place.folders) if not (is_container(x) or is_date(x))), "")


def _is_all_distinct(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= _FEW_ROWS


def _adds_nothing(cells: list[str], folders: list[str]) -> bool:
    """Whether a column beside label folders is a remark, or only numbers those folders."""
    is_remark = len(set(cells)) == 1 or len(set(cells)) == len(cells) > len(set(folders))
    return is_remark or (all(map(str.isdecimal, cells)) and columns.is_one_to_one(cells, folders))


def _notes(
    grid: Grid,
    files: Column,
    sources: list[Column],
    splits: Column | None,
    unused: list[Column],
    unassigned: int,
) -> list[str]:
    roles = [f"images in column {files}"]
    if sources:
        roles += [
            f"labels in {'column' if len(sources) == 1 else 'the 0-or-1 columns'} {some(sources)}"
        ]
    roles += [f"splits in column {splits}"] if splits else ["no labels"] * (not sources)
    notes = [f"{grid.name} has {', '.join(roles)}.{f' Not used: {some(unused)}.' * bool(unused)}"]
    if splits and unassigned:
        notes += [f"{grid.name} leaves {count(unassigned, 'row')} unassigned, for training."]
    return notes

"""What one label file says about the images."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from coen.data.files import File
from coen.data.labelling import columns
from coen.data.labelling.finder import Finder
from coen.data.labelling.grid import Column, Grid, as_grid
from coen.data.labelling.label_columns import LabelColumns
from coen.data.labelling.names import words
from coen.data.labelling.splits import Part, Place, named_part
from coen.data.labelling.tables import DELIMITED, JSON, WORKBOOKS, Rows, read_tables
from coen.data.labels import is_undecoded, printable
from coen.errors import InvalidInputError
from coen.wording import count, some
from coen_schema.reading import ReadOptions

_SAMPLED_ROWS = 200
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
    def _label_columns(self) -> LabelColumns:
        return LabelColumns(self.places, self.options, self.known)

    def read(self, file: File, gives_labels: bool) -> list[Listing]:
        """Returns a listing for each of the file's tables that names images."""
        is_sheet = file.suffix in DELIMITED + WORKBOOKS or bool(self.options.labels_file)
        try:
            tables = read_tables(file, self.options.encoding, self._score)
        except InvalidInputError as error:
            raise UnusedError(str(error), is_sheet or file.suffix == ".jsonl") from None
        grids = [as_grid(table, self._finder) for table in tables]
        listings = [x for grid in grids if (x := self._listing(grid, file, is_sheet, gives_labels))]
        if gives_labels and not any(x.has_labels for x in listings) and self._is_nested(file):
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

    def _is_nested(self, file: File) -> bool:
        """Whether a JSON file speaks of labels, and names an image at any depth."""
        if file.suffix not in JSON or not _NESTED_LABELS.search(data := file.read()):
            return False
        texts = (x[1].decode(errors="replace") for x in re.finditer(rb'"([^"]*)"', data))
        return any(self._finder.has(text) for text in texts if len(text) > 3)

    def _score(self, rows: Rows) -> float:
        """Counts the rows that name an image, and a little more for each that has other cells."""
        some_rows = rows[:: 1 + len(rows) // (10 * _SAMPLED_ROWS)]
        hits = [row for row in some_rows if any(map(self._finder.has, row))]
        return len(hits) + (sum(len(row) > 1 for row in hits or some_rows) / (len(some_rows) + 1))

    def _listing(
        self, grid: Grid, file: File, is_sheet: bool, gives_labels: bool
    ) -> Listing | None:
        options = self.options
        if (files := self._file_column(grid, file, is_sheet)) is None:
            return None
        chosen = grid.named(options.label_column) if gives_labels else None
        splits, parts = self._splits(
            grid, file, [x for x in grid.columns if x not in (files, chosen)]
        )
        images = self._images(grid, files, parts, file.parts[:-1])
        if not _is_a_listing(images, len(self.places), is_sheet):
            return None

        others = [column for column in grid.columns if column not in (files, splits)]
        sources = [chosen] if chosen else []
        if gives_labels and not options.label_column:
            sources = self._label_columns.choose(grid, others, images, is_sheet)
        labels = self._label_columns.labels(grid, sources) if sources else [""] * len(images)
        rows = list(map(Row, grid.row_numbers, files.cells, images, labels, parts, strict=True))
        if sources:
            self._check_columns(grid)
        for row in rows:
            if is_undecoded(row.label) or (not row.image and is_undecoded(row.path)):
                raise InvalidInputError(
                    f"{grid.name}, row {row.number} is not {options.encoding or 'UTF-8'}. Save it "
                    "as 'CSV UTF-8', or give its encoding, such as `--encoding cp1252`."
                )
        unused = [column for column in others if column not in sources]
        notes = _notes(grid, files, sources, splits, unused, parts.count(None))
        return Listing(grid.name, rows, bool(sources), notes)

    def _file_column(self, grid: Grid, file: File, is_sheet: bool) -> Column | None:
        find = partial(self._finder.find, home=file.parts[:-1], anywhere=True)

        def same(a: Column, b: Column) -> bool:
            pairs = zip(a.cells[:_SAMPLED_ROWS], b.cells, strict=False)
            return all(find(x) == find(y) for x, y in pairs)

        files = grid.named(self.options.file_column) or columns.file_column(
            grid, self._finder, same
        )
        # A short list of numbered classes seems to name numbered images.
        if files and not is_sheet and files.is_numbers and files.heading is None:
            return files if 2 * len(files.cells) >= len(self.places) else None
        return files

    def _splits(
        self, grid: Grid, file: File, others: list[Column]
    ) -> tuple[Column | None, list[Part | None]]:
        """Returns the column of splits, if there is one, and each row's split."""
        name, is_valued, training = (self.options.split_column or "").partition("=")
        if name == "none":
            return None, [None] * len(grid.row_numbers)
        if named := grid.named(name):
            return named, columns.parts_in(named, grid, training if is_valued else None)
        if found := columns.split_column(grid, others):
            return found, columns.parts_in(found, grid, None)
        by_name = None if self.options.labels_file else named_part(file.parts[-1])
        return None, [named_part(grid.title) or by_name] * len(grid.row_numbers)

    def _check_columns(self, grid: Grid) -> None:
        split = self.options.split_column or "none"
        # A column that is given with train's value may be in a file of its own.
        for name in (self.options.file_column, None if split == "none" or "=" in split else split):
            if name and not grid.named(name):
                raise InvalidInputError(
                    f"{grid.name} has no column {name!r}. It has {grid.describe(grid.columns)}."
                )
        if grid.overfull_row:
            raise InvalidInputError(
                f"{grid.name}, row {grid.overfull_row} has a cell too many. "
                "Put its label in quotes."
            )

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

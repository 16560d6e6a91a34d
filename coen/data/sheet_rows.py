"""Finding the file and label columns of a CSV, whatever its separator, title and heading."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from coen.data.files import File
from coen.data.labels import normalised
from coen.errors import InvalidInputError

_LABEL_HEADINGS = ("label", "labels", "labelname", "class", "classname", "category")
_SPLIT_HEADINGS = ("split", "set", "subset")
_SAMPLED_ROWS = 200

Table = list[list[str]]


class Row(NamedTuple):
    place: str
    path: str
    label: str
    split: str


def read_rows(sheet: File, is_image: Callable[[str], bool], optional: bool) -> Iterator[Row]:
    """Yields the rows, unless the sheet names no image, or is `optional` and holds notes."""
    data = sheet.read()
    # json's helper reads a byte-order mark. A bad byte is refused below, if it is in a used cell.
    text = data.decode(json.detect_encoding(data), errors="replace")

    def hits(table: Table) -> Counter[int]:
        """Counts image names by column. A name with its extension outweighs a row number."""
        rows = [row for row in table[:_SAMPLED_ROWS] if len(row) > 1]
        found = [(n, cell) for row in rows for n, cell in enumerate(row) if is_image(cell)]
        return Counter(n for n, cell in found for _ in range(1 + ("." in cell)))

    table = max((_parse(text, sheet, mark) for mark in ",;\t|"), key=lambda t: hits(t).total())
    if not (columns := hits(table)):
        return
    ((file_column, _),) = columns.most_common(1)
    start = next(n for n, row in enumerate(table) if is_image(_cell(row, file_column)))
    filled = {n for row in table[start:] for n, cell in enumerate(row) if cell} - {file_column}
    label_column, split_column, heading = _find_heading(table[:start], file_column)
    if label_column is not None:
        start = table.index(heading) + 1
    elif len(filled) == 1 and not optional:
        label_column, heading = filled.pop(), table[start]
    elif optional and (len(filled) != 1 or _repeats_folders(table[start:], file_column, *filled)):
        return
    else:
        raise InvalidInputError(
            f"{sheet.name} names images, but no column is headed `label`. Head the one that holds "
            "their labels, or remove the file if the folders are the labels."
        )

    for number, cells in enumerate(table[start:], start=start + 1):
        path, label = _cell(cells, file_column), normalised(_cell(cells, label_column))
        place = f"{sheet.name}, row {number}"
        if "\ufffd" in path + label:
            raise InvalidInputError(f"{place} is not UTF-8. Save the file as 'CSV UTF-8'.")
        if any(cells[len(heading) :]):
            raise InvalidInputError(f"{place} has a cell too many. Put its label in quotes.")
        if path and (is_image(path) or cells != heading):
            yield Row(place, path, label, _cell(cells, split_column).lower())


def _parse(text: str, sheet: File, separator: str) -> Table:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise InvalidInputError(f"{sheet.name} cannot be read as a CSV ({error}).") from None


def _find_heading(above: Table, file_column: int) -> tuple[int | None, int | None, list[str]]:
    """The label column, the split column, and the row that names them."""
    for row in reversed(above):
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
        labels = [n for n, name in enumerate(names) if name in _LABEL_HEADINGS and n != file_column]
        if len(labels) == 1 or names.count("label") == 1:
            split = next((n for n, name in enumerate(names) if name in _SPLIT_HEADINGS), None)
            return labels[0] if len(labels) == 1 else names.index("label"), split, row
    return None, None, []


def _repeats_folders(rows: Table, file_column: int, other: int) -> bool:
    return all(_cell(row, other) in re.split(r"[/\\]", _cell(row, file_column)) for row in rows)


def _cell(row: list[str], column: int | None) -> str:
    return row[column] if column is not None and column < len(row) else ""

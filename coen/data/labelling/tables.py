"""A label file as rows of text: CSV, a plain list, JSON, JSON Lines or a workbook."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from coen.data.files import IMAGE_SUFFIXES, File
from coen.data.labels import normalised, printable
from coen.data.limits import Allowance
from coen.errors import InvalidInputError
from coen.spreadsheet import unquoted

DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson", ".manifest")
TABLE_SUFFIXES = (*DELIMITED, *WORKBOOKS, *JSON, ".txt", ".lst", ".list")
MAX_TABLE_BYTES = 128 * 2**20
MAX_ROWS, MAX_CELLS = 2_000_000, 20_000_000
_PATH = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)

type Rows = list[list[str]]


class Table(NamedTuple):
    name: str
    rows: Rows
    first_row: int = 1
    """The number by which the user knows `rows[0]`."""
    title: str = ""
    """The name of its sheet, or its key in a JSON file."""


def read_tables(file: File, encoding: str | None, score: Callable[[Rows], float]) -> list[Table]:
    """Returns the file's tables. A text is split in the way that has the best `score`."""
    if len(data := file.read()) > MAX_TABLE_BYTES:
        raise InvalidInputError(f"It is over {MAX_TABLE_BYTES >> 20} MiB.")
    try:
        if file.suffix in WORKBOOKS:
            return list(_sheets(file.name, data))
        # json's helper follows a byte-order mark. Other bytes matter only in a cell that is used.
        text = data.decode(encoding or json.detect_encoding(data), "surrogateescape")
        text = text.removeprefix("\ufeff")
        if text.count("\n") > MAX_ROWS or sum(map(text.count, ",;\t|")) > MAX_CELLS:
            raise ValueError(f"it has over {MAX_ROWS:,} lines or {MAX_CELLS:,} cells")
        if file.suffix in JSON:
            return list(_json_tables(file.name, text, is_lines=file.suffix != ".json"))
        return [Table(file.name, max(_splittings(text), key=score))]
    except UnicodeError:
        raise InvalidInputError("It is in another encoding. Give that as `--encoding`.") from None
    except (CalamineError, zipfile.BadZipFile, csv.Error, ValueError, RecursionError) as error:
        raise InvalidInputError(f"It cannot be read as {file.suffix[1:]} ({error}).") from None


def _splittings(text: str) -> Iterator[Rows]:
    # R separates quoted cells by spaces.
    for mark in [x for x in ",;\t|" if x in text] + [" "] * ('" "' in text) or ",":
        lines = io.StringIO(text, newline="")
        yield _cleaned(csv.reader(lines, delimiter=mark, skipinitialspace=True))
    if " " in text:
        yield _cleaned(map(_split_at_spaces, io.StringIO(text, newline=None)))


def _split_at_spaces(line: str) -> list[str]:
    """Splits `my photo.jpg hex nut` in two, and `a.jpg 0 1 0` in four."""
    match = _PATH.fullmatch(line.strip())
    cells = list(match.groups()) if match else line.split(maxsplit=1)
    is_numbers = len(cells) == 2 and re.fullmatch(r"[-.\d\s]+", cells[1])
    return [cells[0], *cells[1].split()] if is_numbers else cells


def _sheets(name: str, data: bytes) -> Iterator[Table]:
    if zipfile.is_zipfile(io.BytesIO(data)):
        Allowance(len(data)).check(
            [x.file_size for x in zipfile.ZipFile(io.BytesIO(data)).infolist()]
        )
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    has_merges = not name.lower().endswith(".ods")  # Calamine does not read those.
    for sheet_name in book.sheet_names:
        sheet = book.get_sheet_by_name(sheet_name, load_merged_cells=has_merges)
        if sheet.total_height * sheet.total_width > MAX_CELLS:
            raise ValueError(f"the sheet {sheet.name} spans over {MAX_CELLS:,} cells")
        rows = _cleaned(map(_text, row) for row in sheet.to_python(skip_empty_area=False))
        # A label that is merged over several rows is that of each.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        is_only = len(book.sheet_names) == 1
        yield (
            Table(name, rows)
            if is_only
            else Table(f"{name}, sheet {sheet.name}", rows, 1, sheet.name)
        )


def _json_tables(name: str, text: str, is_lines: bool) -> Iterator[Table]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        # As an array, so that an error gives its line. A raw line break is never inside a string.
        value = json.loads("[" + re.sub(r"(?<=\S)(?=\s*[\r\n]\s*\S)", ",", text) + "]")
    if is_lines or not isinstance(value, dict):
        yield Table(name, _json_rows(value if isinstance(value, list) else [value]), 0)
        return
    # A mapping from images to labels, or from labels or splits to lists of images.
    pairs = (
        (key, x) for key, own in value.items() for x in (own if isinstance(own, list) else [own])
    )
    yield Table(name, _json_rows([[*x] for x in pairs if not isinstance(x[1], list | dict)]), 0)
    for key, items in value.items():
        if isinstance(items, list) and (rows := _json_rows(items)):
            yield Table(f"{name}, {printable(key)}", rows, 0, key)


def _json_rows(items: list[Any]) -> Rows:
    """Returns a row of headings, which may be empty, and a row for each list or record."""
    if all(isinstance(item, list) for item in items):
        return [[], *_cleaned(map(_text, item) for item in items)]
    if not all(isinstance(item, dict) for item in items):
        return []
    keys = list(dict.fromkeys(chain.from_iterable(items)))
    if len(keys) * len(items) > MAX_CELLS:
        raise ValueError(f"it spans over {MAX_CELLS:,} cells")
    return _cleaned([keys, *([_text(item.get(key)) for key in keys] for item in items)])


def _text(value: Any) -> str:
    """Returns a JSON or workbook cell as its writer would type it. Structures give nothing."""
    if isinstance(value, list):
        return "|".join(filter(None, map(_text, value)))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or isinstance(value, dict) else str(value)


def _cleaned(rows: Iterable[Iterable[str]]) -> Rows:
    return [[unquoted(normalised(cell.strip())) for cell in row] for row in rows]

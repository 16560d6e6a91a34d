"""Which of a table's columns name the images, their splits and their labels."""

import re
from collections.abc import Callable, Sequence

from coen.data.files import IMAGE_SUFFIXES, suffix_of
from coen.data.labelling import headings
from coen.data.labelling.finder import Finder
from coen.data.labelling.grid import Column, Grid
from coen.data.labelling.names import words
from coen.data.labelling.splits import Part, named_part, plain_part
from coen.data.labels import printable
from coen.errors import InvalidInputError

_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")
_UNASSIGNED = ("", "unassigned", "auto", "na", "n/a")


def file_column(
    grid: Grid, finder: Finder, same: Callable[[Column, Column], bool]
) -> Column | None:
    """Returns the column that names images. `same` says whether two name the same ones."""
    hits = {x: list(filter(finder.has, x.values)) for x in grid.columns if not x.is_label}
    most = max(map(len, hits.values()), default=0)

    def rank(column: Column) -> tuple[bool, int]:
        # Any small number is some image's name, where the images are numbered.
        is_firm = 2 * sum(not x.isdecimal() for x in hits[column]) >= most
        is_distinct = 2 * len(column.values) > len(column.cells)
        is_id = column.key == "id" or (is_distinct and not column.is_no_label)
        if headings.FILE.fullmatch(column.key):
            return is_firm, 2
        if column.is_kind or not (is_firm or is_id):
            return False, -1
        return is_firm, int(not column.is_index)

    ranks = {column: rank(column) for column, own in hits.items() if own}
    best = max(ranks.values(), default=(False, -1))
    has_names = any(headings.names_files(x.key) for x in hits)
    if best == (False, -1) or (best == (False, 0) and has_names):
        return None
    first, *rest = sorted((x for x in ranks if ranks[x] == best), key=lambda x: -len(hits[x]))
    if rivals := [x for x in rest if 2 * len(hits[x]) > len(hits[first]) and not same(first, x)]:
        raise InvalidInputError(
            f"In {grid.name}, several columns name images: {grid.describe([first, *rivals])}. "
            "Choose one with `--file-column`."
        )
    return first


def looks_like_labels(grid: Grid) -> Column | None:
    """Returns the column that seems to name images, in a table that seems to label them."""
    for column in grid.columns:
        is_files = any(suffix_of(cell) in IMAGE_SUFFIXES for cell in column.sample)
        is_headed = headings.names_files(column.key)
        has_labels = any(
            x.is_kind or (is_files and x.heading is None) for x in grid.columns if x is not column
        )
        if column.values and has_labels and (is_files or is_headed):
            return column
    return None


def split_column(grid: Grid, others: Sequence[Column]) -> Column | None:
    is_one_hot = sum(map(_is_flag, others)) > 1

    def is_split(column: Column) -> bool:
        if _flagged_part(column):
            return column.key.startswith("is") or not is_one_hot  # `train` is a class too.
        parts = {plain_part(x) for x in column.values if x.lower() not in _UNASSIGNED}
        if headings.SPLIT.fullmatch(column.key):
            return column.key.endswith(("split", "partition")) or any(parts)
        is_whole = all(parts) and bool(parts - {"validation"})
        is_likely = "train" in parts and len(column.values) <= 3 and len(others) > 1
        return not column.is_kind and (is_whole or is_likely)

    if len(found := list(filter(is_split, others))) > 1:
        raise InvalidInputError(
            f"In {grid.name}, several columns could give the split: {grid.describe(found)}. "
            "Choose one with `--split-column`."
        )
    return found[0] if found else None


def parts_in(column: Column, grid: Grid, training: str | None) -> list[Part | None]:
    """Returns each row's split, or None where it is unassigned. `training` is train's value."""
    if training is not None:
        return ["train" if cell == training else "test" for cell in column.cells]
    meanings: dict[str, Part | None] = dict.fromkeys(_UNASSIGNED)
    if part := _flagged_part(column):
        meanings |= dict.fromkeys(_TRUE, part)
        meanings |= dict.fromkeys(_FALSE, "test" if part == "train" else "train")
    meanings |= {x.lower(): part for x in column.values if (part := named_part(x))}
    name = column.heading or column.number
    for number, cell in zip(grid.row_numbers, column.cells, strict=True):
        if cell.lower() not in meanings:
            raise InvalidInputError(
                f"{grid.name}, row {number}: the column {column} has {printable(cell)!r}, which is "
                f"not train, validation or test. Give the value that means train, as in "
                f"`--split-column {printable(f'{name}={column.sample[0]}')}`, or "
                "`--split-column none` to read every row."
            )
    return [meanings[cell.lower()] for cell in column.cells]


def label_candidates(others: Sequence[Column]) -> list[Column]:
    """Returns the columns that could be the labels."""
    if labels := [x for x in others if headings.LABEL.fullmatch(x.key)]:
        return labels
    if any(x.is_label for x in others):  # `class` is also a rank above `species`.
        found = [x for x in others if x.is_label or (x.is_kind and not x.is_numbers)]
    else:
        found = [x for x in others if x.is_kind or not _is_other_data(x)]

    def numbers_another(column: Column) -> bool:
        """`category_id` beside `category` says the same, less clearly."""
        names = (x for x in found if not x.is_numbers and 1 < len(x.values) < len(x.cells))
        is_id = column.is_numbers and (column.is_kind or len(column.values) > 2)
        return is_id and any(is_one_to_one(column.cells, x.cells) for x in names)

    return [x for x in found if not numbers_another(x)]


def one_hot_columns(others: Sequence[Column]) -> list[Column]:
    """Returns the columns of 0 and 1, if they are headed by labels and not by traits of a few."""
    flags = list(filter(_is_flag, others))
    if len(flags) < 2 or any(x.is_label for x in flags):
        return []
    labels = labels_in(flags)
    return flags if 2 * labels.count("") < len(labels) else []


def labels_in(columns: Sequence[Column]) -> list[str]:
    """Returns one column's cells, or of one-hot columns each row's labels, joined by `|`."""
    if len(columns) == 1:
        return columns[0].cells
    rows = zip(*(column.cells for column in columns), strict=True)
    names = [column.heading or "" for column in columns]
    return [
        "|".join(x for x, cell in zip(names, row, strict=True) if cell.lower() in _TRUE)
        for row in rows
    ]


def is_one_to_one(a: Sequence[object], b: Sequence[object]) -> bool:
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def _is_flag(column: Column) -> bool:
    return bool(column.heading) and all(x.lower() in _TRUE + _FALSE for x in column.values)


def _flagged_part(column: Column) -> Part | None:
    """Returns the split of a column such as `is_valid` or `holdout`. Plain `valid` is none."""
    name = " ".join(words(column.heading or "")).removeprefix("is").strip()
    return plain_part(name) if _is_flag(column) and column.key != "valid" else None


def _is_other_data(column: Column) -> bool:
    def is_all(pattern: str) -> bool:
        return all(re.fullmatch(pattern, value) for value in column.sample)

    is_index = column.is_index and (column.heading is not None or column.number == 1)
    is_measure = is_all(r"-?\d*[.,]?\d+") and not is_all(r"-?\d+(\.0)?")
    is_files = all(suffix_of(value) in IMAGE_SUFFIXES for value in column.sample)
    return column.is_no_label or is_index or is_measure or is_files or is_all(r"[0-9a-f]{32,}")

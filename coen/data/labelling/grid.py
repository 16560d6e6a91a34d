"""A table as columns under their headings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from coen.data.files import IMAGE_SUFFIXES, suffix_of
from coen.data.labelling import headings
from coen.data.labelling.finder import Finder
from coen.data.labelling.tables import MAX_CELLS, Table
from coen.data.labels import printable
from coen.errors import TooLargeError
from coen.wording import some

_HEADING_ROWS = 50
_SAMPLED_VALUES = 50


@dataclass(frozen=True, eq=False)
class Column:
    number: int
    heading: str | None
    """None if the table has no headings."""
    cells: list[str]

    def __str__(self) -> str:
        return f"`{printable(self.heading)}`" if self.heading else str(self.number)

    @cached_property
    def key(self) -> str:
        return headings.key(self.heading or "")

    @cached_property
    def values(self) -> dict[str, None]:
        """The distinct cells that are not empty, in order."""
        return dict.fromkeys(filter(None, self.cells))

    @cached_property
    def sample(self) -> list[str]:
        return [*self.values][:_SAMPLED_VALUES]

    @cached_property
    def is_numbers(self) -> bool:
        return all(map(str.isdecimal, self.values))

    @property
    def is_kind(self) -> bool:
        """Whether its heading is a word for a label, such as `species`."""
        return bool(headings.KIND.fullmatch(self.key)) and not self.is_no_label

    @property
    def is_no_label(self) -> bool:
        return bool(headings.NO_LABEL.fullmatch(self.key))

    @property
    def is_label(self) -> bool:
        return bool(headings.LABEL.fullmatch(self.key) or headings.CLASS.fullmatch(self.key))

    @property
    def is_index(self) -> bool:
        """Whether it only numbers the rows."""
        if not self.is_numbers or self.heading is not None:
            return self.is_numbers and bool(headings.INDEX.fullmatch(self.key))
        return len(self.values) > 2 and all(
            int(a) + 1 == int(b) for a, b in pairwise(filter(None, self.cells))
        )


@dataclass(frozen=True)
class Grid:
    """A table without its titles, blank rows and empty columns."""

    name: str
    title: str
    columns: list[Column]
    row_numbers: list[int]
    overfull_row: int | None
    """The number of a row that has more cells than there are headings."""

    def named(self, name: str | None) -> Column | None:
        """Returns the column with this heading, or else with this number."""
        if not name:
            return None
        by_heading = (x for x in self.columns if (x.heading or "").casefold() == name.casefold())
        return next(by_heading, None) or next(
            (x for x in self.columns if str(x.number) == name), None
        )

    def describe(self, columns: Sequence[Column]) -> str:
        return some([f"{x} ({printable(', '.join(x.sample[:3]))[:60]})" for x in columns])


def as_grid(table: Table, finder: Finder) -> Grid:
    rows = [(n, row) for n, row in enumerate(table.rows, table.first_row) if any(row)]
    if _lacks_first_heading([row for _, row in rows]):
        rows[0] = rows[0][0], ["", *rows[0][1]]
    start, names = headings.find_headings(
        [row for _, row in rows[:_HEADING_ROWS]],
        lambda cell: suffix_of(cell) in IMAGE_SUFFIXES or finder.has(cell),
    )
    rows = [(n, row) for n, row in rows[start:] if row != names]
    width = len(names) if names else max((len(row) for _, row in rows), default=0)
    if width * len(rows) > MAX_CELLS:
        raise TooLargeError(f"{table.name} spans over {MAX_CELLS:,} cells.")
    columns = [
        Column(n + 1, names[n] if names else None, [x[n] if n < len(x) else "" for _, x in rows])
        for n in range(width)
    ]
    overfull = next((n for n, row in rows if any(row[width:])), None)
    kept = [column for column in columns if column.values or column.is_label]
    return Grid(table.name, table.title, kept, [n for n, _ in rows], overfull)


def _lacks_first_heading(rows: list[list[str]]) -> bool:
    """R writes no heading above its row names."""
    is_short = len(rows) > 1 and all(len(row) == len(rows[0]) + 1 for row in rows[1:])
    return is_short and (rows[1][0].isdecimal() or not headings.names_files(rows[0][0]))

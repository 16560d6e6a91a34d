"""Choosing a table's labels, where other columns or the folders could be them too."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from coen.data.files import File
from coen.data.labelling import columns
from coen.data.labelling.cells import missing_values, several_labels, without_brackets
from coen.data.labelling.grid import Column, Grid
from coen.data.labelling.names import is_container, is_date
from coen.data.labelling.splits import Place
from coen.data.labels import printable
from coen.errors import InvalidInputError
from coen.wording import some
from coen_schema.reading import ReadOptions

_FEW_ROWS = 8


@dataclass(frozen=True)
class LabelColumns:
    places: Mapping[File, Place]
    options: ReadOptions
    known: Collection[str]

    @cached_property
    def _folder_names(self) -> list[str]:
        return sorted(
            {_named_folder(x) for x in set(self.places.values()) if x.part != "other"} - {""}
        )

    def choose(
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

    def labels(self, grid: Grid, sources: list[Column]) -> list[str]:
        """Returns each row's label, which is empty where it has none."""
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


def _named_folder(place: Place) -> str:
    return next((x for x in reversed(place.folders) if not (is_container(x) or is_date(x))), "")


def _is_all_distinct(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= _FEW_ROWS


def _adds_nothing(cells: list[str], folders: list[str]) -> bool:
    """Whether a column beside label folders is a remark, or only numbers those folders."""
    is_remark = len(set(cells)) == 1 or len(set(cells)) == len(cells) > len(set(folders))
    return is_remark or (all(map(str.isdecimal, cells)) and columns.is_one_to_one(cells, folders))

"""Labels from a CSV of file and label, as a spreadsheet saves it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from coen.data.files import File, split_path
from coen.data.sheet_rows import read_rows
from coen.data.splits import ALL_SPLIT_NAMES, SPLIT_NAMES, MissingSplitError, Split
from coen.errors import InvalidInputError
from coen_schema.report import Skipped


class _Listed(NamedTuple):
    place: str
    path: str
    matches: list[File]
    label: str
    split: str | None


def is_sheet(file: File) -> bool:
    return file.parts[-1].lower().endswith((".csv", ".tsv"))


def read_sheets(
    files: list[File], split: Split
) -> tuple[list[tuple[File, str]], list[Skipped]] | None:
    """Returns the labelled and the skipped files, or None if no CSV gives labels."""
    sheets = list(filter(is_sheet, files))
    images = [file for file in files if not file.is_named_as_other] if sheets else []
    finder = _Finder(images)
    folders = {tuple(p for p in x.parts[:-1] if p.lower() not in ALL_SPLIT_NAMES) for x in images}
    listed = [row for sheet in sheets for row in finder.listed_in(sheet, len(folders) > 1)]
    if not listed:
        return None

    present = {row.split for row in listed}
    wanted = next((name for name in SPLIT_NAMES[split] if name in present), None)
    if wanted is None and None not in present:
        raise MissingSplitError(f"The CSV lists no {split} images. Give the one split to use.")
    labelled, skipped = _label([row for row in listed if row.split == wanted])

    mentioned = {file for row in listed for file in row.matches}
    own = SPLIT_NAMES[split]
    unlisted = [x for x in images if x not in mentioned and _split_of(x) in (None, *own)]
    if not labelled:
        raise InvalidInputError(f"No image has a label. {skipped[0].name}: {skipped[0].reason}")
    if len(unlisted) > len(labelled):
        raise InvalidInputError(
            f"{sheets[0].name} labels only {len(labelled)} of {len(labelled) + len(unlisted)} "
            "images. List them all, or remove the CSV if the folders are the labels."
        )
    skipped += [Skipped(name=file.name, reason="The CSV does not list it.") for file in unlisted]
    return labelled, skipped


def _label(rows: list[_Listed]) -> tuple[list[tuple[File, str]], list[Skipped]]:
    labelled, skipped, labels = [], [], {row.label for row in rows}
    for place, path, matches, label, _ in rows:
        if len(matches) > 1:
            raise InvalidInputError(
                f"{place}: {path!r} could be {matches[0].name} or {matches[1].name}. "
                "Write its path from the CSV's folder."
            )
        if not (matches and label):
            reason = "gives it no label" if matches else "names it, but there is no such image"
            skipped.append(Skipped(name=path, reason=f"{place} {reason}."))
            continue
        folders = labels.intersection(matches[0].parts[-2:-1])
        if folders and label not in folders:
            raise InvalidInputError(
                f"{place} labels {path!r} as {label!r}, but it lies in the folder "
                f"{folders.pop()!r}. Make them agree, or remove the CSV."
            )
        labelled.append((matches[0], label))
    return sorted(labelled, key=lambda item: item[0].parts), skipped


def _split_of(file: File) -> str | None:
    """Returns the split that a folder such as train/ or a name such as train_labels.csv gives."""
    names = [part.lower() for part in file.parts[:-1]]
    if file.is_named_as_other:
        names += PurePosixPath(file.parts[-1]).stem.lower().replace("-", "_").split("_")
    return next((name for name in reversed(names) if name in ALL_SPLIT_NAMES), None)


class _Finder:
    """Finds the image that a cell means: by path, by name, or by name less its extension."""

    def __init__(self, images: list[File]) -> None:
        self._by_path = {file.parts: file for file in images}
        self._by_name: dict[str, list[File]] = defaultdict(list)
        for file in images:
            name = file.parts[-1].casefold()
            for key in {name, PurePosixPath(name).stem}:
                self._by_name[key].append(file)

    def find(self, cell: str, sheet: File) -> list[File]:
        *folders, name = split_path(cell.strip()) or ("",)
        if exact := self._by_path.get((*sheet.parts[:-1], *folders, name)):
            return [exact]

        def fit(file: File) -> tuple[bool, bool]:
            # The cell's path may start higher or lower than the archive does.
            agree = all(a == b for a, b in zip(file.parts[-2::-1], folders[::-1], strict=False))
            return agree, _split_of(file) == _split_of(sheet)

        found = self._by_name.get(name.casefold(), [])
        best = max(map(fit, found), default=(False, False))
        return [file for file in found if fit(file) == best] if best[0] or len(found) == 1 else []

    def listed_in(self, sheet: File, optional: bool) -> Iterator[_Listed]:
        for row in read_rows(sheet, lambda cell: bool(self.find(cell, sheet)), optional):
            matches = self.find(row.path, sheet)
            splits = (row.split, *map(_split_of, (sheet, *matches[:1])))
            split = next((name for name in splits if name in ALL_SPLIT_NAMES), None)
            yield _Listed(row.place, row.path, matches, row.label, split)

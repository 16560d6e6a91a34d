"""Finding the image that a cell of a label file means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from coen.data.files import IMAGE_SUFFIXES, File, split_path, suffix_of
from coen.data.labelling.splits import Part, plain_part

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")
"""Label Studio puts one before each name."""
_NUMBER = re.compile(r"0*(\d+?)(\.0)?")
"""Spreadsheets drop an id's leading zeros, and pandas may add `.0`."""


class Finder:
    def __init__(self, images: Iterable[File]) -> None:
        self._by_ending: dict[tuple[str, ...], list[File]] = defaultdict(list)
        self._by_path: dict[tuple[str, ...], list[File]] = defaultdict(list)
        for file in images:
            self._by_path[key := _key(file.parts)].append(file)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(file)

    def find(self, cell: str, home: tuple[str, ...], anywhere: bool = False) -> list[File]:
        """Returns the images that fit the cell best. `home` is the label file's folder.

        The cell's path may start higher or lower than the input does. Only with `anywhere` may
        it name other folders altogether, as a path from another machine does.
        """
        for parts in _spellings(cell):
            key = _key(parts)
            if found := self._by_ending.get((*map(str.casefold, home), *key)) if home else None:
                return _closest(found, parts, len(home) + len(parts))
            for start in range(len(key)):
                index = self._by_ending if anywhere or not start else self._by_path
                if found := index.get(key[start:]):
                    if start and len({*_parts_named(parts), *_parts_named(found[0].parts)}) > 1:
                        break  # test/cat/1.jpg is not train/cat/1.jpg.
                    return _closest(found, parts, len(parts) - start)
        return []

    def has(self, cell: str) -> bool:
        """Whether any image has the cell's name, in whatever folder."""
        return any(_key(parts[-1:]) in self._by_ending for parts in _spellings(cell))


def _spellings(cell: str) -> Iterable[tuple[str, ...]]:
    if not (parts := split_path(cell)):
        return
    yield parts
    if "%" in cell or "?" in cell:  # A URL, whose path may be in its query.
        for piece in cell.split("?", 1):
            if own := split_path(unquote(piece).removeprefix("d=")):
                yield own
    if prefix := _UPLOAD_PREFIX.match(parts[-1]):
        yield (unquote(parts[-1][prefix.end() :]),)


def _key(parts: tuple[str, ...]) -> tuple[str, ...]:
    name = parts[-1].casefold()
    if (suffix := suffix_of(name)) in IMAGE_SUFFIXES:
        name = name.removesuffix(suffix)
    number = _NUMBER.fullmatch(name)
    return (*map(str.casefold, parts[:-1]), number[1] if number else name)


def _parts_named(path: tuple[str, ...]) -> list[Part]:
    """Returns the last split that the path's folders name, if any."""
    return list(filter(None, map(plain_part, path[:-1])))[-1:]


def _closest(found: list[File], parts: tuple[str, ...], depth: int) -> list[File]:
    """Prefers the very name, and then a path that is no longer than the cell's."""
    if len(found) == 1:
        return found

    def fit(file: File) -> tuple[bool, ...]:
        name = file.parts[-1]
        stem = name[: len(name) - len(file.suffix)]
        return (
            file.parts[-len(parts) :] == parts,
            parts[-1] in (name, stem),
            len(file.parts) == depth,
        )

    best = max(map(fit, found))
    return [file for file in found if fit(file) == best]

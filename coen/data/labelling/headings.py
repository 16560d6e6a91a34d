"""What a table's headings mean, and which row holds them."""

import re
from collections.abc import Callable

from coen.data.labelling.names import words

# Each is matched against a whole `key`.
FILE = re.compile(
    r"(file|image|img|photo|picture|pic)s?(file)?(name|path|id|url|uri)?"
    r"|f?name|(file|rel|full)?path"
)
INDEX = re.compile(r"|unnamed|index|idx|row|rownumber")
LABEL = re.compile(r"(corrected|fixed|final|new|reviewed|true)?labels?")
CLASS = re.compile(r"(class|label)(name|id)?")
KIND = re.compile(
    r".*(label|class|category|categories|target|species|genus|breed|product|type|kind|diagnosis"
    r"|choice|tag)(s|es|name|id)?"
)
"""Any word for a label."""
NO_LABEL = re.compile(
    r"(image|img|file)?(width|height|size|bytes|format|mode|channels|w|h|hash|md|sha|checksum)"
    r"|.*(date|time|timestamp|edat|url|path|notes?|comments?)|(annotation|image|photo|row)?id"
    r"|[xy](min|max|cent(er|re))|bbox.*|lat(itude)?|lon(gitude)?|confidence|score|probability"
    r"|annotator|author|licen[cs]e|caption|text|description|(file|mime|content|media)type"
)
SPLIT = re.compile(r"(data)?(split|set|subset|partition|mluse|usage)")


def key(heading: str) -> str:
    """The heading in lower case, without spaces, signs or digits."""
    return "".join(words(heading))


def names_files(heading: str) -> bool:
    return bool(FILE.fullmatch(key(heading))) or key(heading) == "id"


def find_headings(
    rows: list[list[str]], is_image: Callable[[str], bool]
) -> tuple[int, list[str] | None]:
    """Returns where the data starts, below any titles, and its headings if it has them."""
    has_image = [any(map(is_image, row)) for row in rows]
    first = has_image.index(True) if any(has_image) else len(rows)
    width = _filled(rows[min(first, len(rows) - 1)]) if rows else 0
    found = []
    for number, row in enumerate(rows):
        known = sum(map(_is_known, row))
        # Among numbered images, `id,0,1` and a title such as `Rows,3` both seem to name one.
        is_above = number < first or (number == 0 and _is_known(row[0]) and names_files(row[0]))
        is_wide = len(row) >= width and _filled(row) + (not row[0]) >= min(width, 2)
        is_words = known or not any(map(str.isdigit, "".join(row)))
        is_plain = known >= 2 and not has_image[number] and sum(has_image[:number]) <= 2
        if (is_above and is_wide and is_words) or is_plain:
            found.append((known, _filled(row), number))
    if not found:
        return next((n for n, row in enumerate(rows) if _filled(row) >= width), 0), None
    *_, number = max(found)
    return rows.index(rows[number]) + 1, rows[number]  # Joined files repeat their headings.


def _is_known(cell: str) -> bool:
    is_name = re.search(r"\d\d|\.\w", cell)  # image_07 is a file.
    return not is_name and any(x.fullmatch(key(cell)) for x in (FILE, KIND, SPLIT, NO_LABEL))


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))

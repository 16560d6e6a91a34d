"""Keeping text as text in a CSV that a spreadsheet opens."""

import re

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet takes for a formula, or for a number, date, time or truth value that it then
# writes in another way. A plain whole number comes back as it was.
_CHANGED = re.compile(
    r"'*(\s*[-=+@].*|[\t\r].*|true|false"
    r"|(?!(0|[1-9]\d{0,10})$)[$€£(]?[.,]?\d[-+\d.,/:%e )]*([ap]m)?"
    rf"|{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}[-/ \d]*)",
    re.IGNORECASE | re.DOTALL,
)


def quoted(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run or change."""
    return f"'{text}" if _CHANGED.fullmatch(text) else text


def unquoted(cell: str) -> str:
    """Undoes `quoted`. Other apostrophes, as in `'90s`, stay."""
    return cell[1:] if cell[:1] == "'" and _CHANGED.fullmatch(cell[1:]) else cell

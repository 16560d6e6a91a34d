"""Phrases that messages share."""

from collections.abc import Sequence

LISTED = 8


def some(items: Sequence[object]) -> str:
    """Joins the first few items, and says how many more there are."""
    more = f" and {len(items) - LISTED} more" if len(items) > LISTED else ""
    return ", ".join(map(str, items[:LISTED])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

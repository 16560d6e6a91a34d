"""Cells of a label column that are no label: a missing value, or several labels."""

import re
from collections.abc import Collection

_MISSING = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|\?|#N/?A|#[A-Z/0]+[!?]")


def missing_values(labels: Collection[str], known: Collection[str]) -> set[str]:
    """Returns the labels that are how R, pandas, SQL or Excel write that there is none."""
    missing = set(filter(_MISSING.fullmatch, labels)).difference(known)
    rest = set(labels) - missing
    if rest and all(re.fullmatch(r"[A-Z]{2}", label) for label in rest):
        missing.discard("NA")  # Among EU and US, it is a code like them.
    return missing


def several_labels(labels: Collection[str], known: Collection[str], is_chosen: bool) -> str | None:
    """Returns a cell that joins labels. In a column that `is_chosen`, spaces and commas do not."""
    singles, seen = {*labels, *known}, set[str]()
    for label in sorted(set(labels).difference(known)):
        pieces = {x.strip() for x in re.split(r"[|;]", label)}
        # Pieces of a path such as `Home|Kitchen` recur too, but never alone or at another place.
        is_joined = len(pieces) > 1 and (pieces & singles or label.split("|")[0] in seen)
        seen.update(label.split("|")[1:])
        if is_joined or re.fullmatch(r"""[\[{].*["'\d]\s*,.*[\]}]""", label):
            return label
        for mark in () if is_chosen else (r"\s*[,+/&]\s*", r"\s+"):
            if len(words := re.split(mark, label)) > 1 and singles.issuperset(words):
                return label
    return None


def without_brackets(label: str) -> str:
    """Returns the label in a list of one, which pandas writes as `['cat']`."""
    match = re.fullmatch(r"""\[(['"])(.+)\1\]""", label) if label[:1] == "[" else None
    return match[2] if match else label

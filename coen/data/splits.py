"""The names that mean a split of a data set, and never a label."""

from typing import Literal

from coen.errors import InvalidInputError

Split = Literal["train", "test"]

SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}
"""Where a data set has several, the first is used."""
ALL_SPLIT_NAMES = {name for names in SPLIT_NAMES.values() for name in names}


class MissingSplitError(InvalidInputError):
    """The data has splits, but not the one that is wanted."""

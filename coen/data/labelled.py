"""Images with their labels."""

from dataclasses import dataclass, field

from coen.data.files import File
from coen_schema.reading import Skipped


@dataclass(frozen=True)
class Dataset:
    labelled: list[tuple[File, str]]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How it was read."""

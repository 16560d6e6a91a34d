"""What may be a label, and how names are kept as text."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from rapidfuzz.distance import OSA

from coen.errors import ConflictError, InvalidInputError

MAX_LABEL_LENGTH = 255


def normalised(text: str) -> str:
    """Returns the text in NFC, since macOS saves accents decomposed."""
    return unicodedata.normalize("NFC", text)


def printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def is_undecoded(text: str) -> bool:
    """Whether the text holds bytes of an unknown encoding."""
    return not text.isascii() and printable(text) != text


def check_labels(labels: Iterable[str]) -> None:
    """Refuses labels that cannot be shown as text, or that could be two spellings of one."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
            raise InvalidInputError(
                f"The label {label!a} holds a control character or is not UTF-8. "
                "Rename it, or give its `--encoding`."
            )
        if not label.strip() or len(label) > MAX_LABEL_LENGTH:
            raise InvalidInputError(
                f"The label {label[:40]!r} is blank or over {MAX_LABEL_LENGTH} characters. "
                "Rename it."
            )
        twin = spellings.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            raise InvalidInputError(
                f"The labels {twin!r} and {label!r} differ only in case or spaces. "
                "Spell them alike if they are one label, or name them apart if they are two."
            )


def near_match(label: str, known: Collection[str]) -> str | None:
    """Returns the known label of which a new one may be a misspelling.

    Labels that differ in their numbers, as product codes do, are taken to be meant.
    """
    if label in known or len(label) < 3:
        return None
    numbers, allowed = re.findall(r"\d+", label), 1 if len(label) < 8 else 2
    candidates = [
        (distance, other)
        for other in known
        if (distance := OSA.distance(label, other, processor=str.casefold)) <= allowed
        and re.findall(r"\d+", other) == numbers
    ]
    return min(candidates)[1] if candidates else None


def check_not_misspelt(label: str, known: Collection[str]) -> None:
    if meant := near_match(label, known):
        raise ConflictError(
            f"There is no label {label!r}. Did you mean {meant!r}? To add {label!r} as a label of "
            "its own, give `new_label=true`, or `--new-label`."
        )

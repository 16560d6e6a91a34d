"""What may be a label."""

import unicodedata
from collections.abc import Iterable

from coen.errors import InvalidInputError

MAX_LABEL_LENGTH = 255


def normalised(text: str) -> str:
    """Returns the text in NFC, since macOS saves accents decomposed."""
    return unicodedata.normalize("NFC", text)


def check_labels(labels: Iterable[str]) -> None:
    """Refuses labels that cannot be shown as text, or that could be two spellings of one."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
            raise InvalidInputError(
                f"The label {label!a} holds a control character or is not UTF-8. Rename it."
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

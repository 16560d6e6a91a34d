"""What the name of a folder, file or column says about it."""

import re
import unicodedata
from functools import lru_cache

_CONTAINER = re.compile(
    r"(jpeg)?images?|imgs?|jpe?gs?|pngs?|photos|pictures|pics|files|data|dataset|set|dcim|part"
    r"|batch|shard|chunk|folder|uploads?|export"
)
_DERIVED = re.compile(r"masks|segmentations?|annotations?|labels|trimaps|thumb(nail)?s|previews")
_CAMERA_FOLDER = re.compile(r"\d{3}(ANDRO|APPLE|CANON|GOPRO|MEDIA|MSDCF|NIKON|OLYMP|_FUJI|_PANA)")
_DATE = re.compile(r"(19|20)\d\d([-_. ]?\d\d?([-_. ]?\d\d?([-_. T].*)?)?)?")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Splits `trainImages_2` into `train` and `images`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+", spaced.casefold()))


def is_container(name: str) -> bool:
    """Whether the name says only that images are inside, as `images` and `part_2` do."""
    is_plain = bool(words(name)) and all(map(_CONTAINER.fullmatch, words(name)))
    return is_plain or _CAMERA_FOLDER.fullmatch(name) is not None


def is_derived(name: str) -> bool:
    """Whether the name says that the images inside were made from others, as `masks` does."""
    own = [word for word in words(name) if not _CONTAINER.fullmatch(word)]
    return bool(own) and all(map(_DERIVED.fullmatch, own))


def is_date(name: str) -> bool:
    return _DATE.fullmatch(name) is not None

"""How large an image and a task may be."""

from collections.abc import Collection, Iterable
from itertools import islice

from coen.errors import TooLargeError

MAX_IMAGE_BYTES = 512 * 2**20
MAX_TASK_BYTES = 32 * 2**30
MAX_TASK_FILES = 500_000
MAX_DEPTH = 64


def bounded_list[T](entries: Iterable[T]) -> list[T]:
    """Lists a folder's or an archive's entries, and refuses as soon as there are too many."""
    # Twice the limit, since macOS adds a hidden twin of every file.
    taken = list(islice(entries, 2 * MAX_TASK_FILES + 1))
    check_file_count(len(taken) // 2 + len(taken) % 2)
    return taken


def check_file_count(files: int) -> None:
    if files > MAX_TASK_FILES:
        raise TooLargeError(f"The task has over {MAX_TASK_FILES:,} files. Split it.")


def check_unpacked_size(size: int) -> None:
    if size > MAX_TASK_BYTES:
        raise TooLargeError(f"The archive unpacks to over {MAX_TASK_BYTES >> 30} GiB. Split it.")


class Allowance:
    """What an archive of `packed` bytes may unpack to. Images hardly compress, and zeros do."""

    def __init__(self, packed: int) -> None:
        self._each, self._all = 32 * 2**20 + 20 * packed, 256 * 2**20 + 100 * packed

    def check(self, sizes: Collection[int]) -> None:
        self.check_total(sum(sizes))
        if max(sizes, default=0) > self._each:
            raise _too_packed()

    def check_total(self, size: int) -> None:
        check_unpacked_size(size)
        if size > self._all:
            raise _too_packed()


def _too_packed() -> TooLargeError:
    return TooLargeError(
        "The archive unpacks to far more than images do. If it is sound, send it uncompressed, or "
        "give `coen learn` the folder."
    )

"""Keeping many files' contents out of memory, for as long as a task reads them."""

import io
import os
from functools import partial
from typing import IO

from coen.data.archives import Opener
from coen.data.limits import Allowance


class Spool:
    """Appends contents to one temporary file."""

    def __init__(self, file: IO[bytes], allowance: Allowance) -> None:
        self._file, self.allowance = file, allowance

    def add(self, data: bytes) -> Opener:
        start = self._file.seek(0, os.SEEK_END)
        self.allowance.check_total(start + len(data))
        self._file.write(data)
        return partial(self._open, start, len(data))

    def _open(self, start: int, size: int) -> IO[bytes]:
        self._file.seek(start)
        return io.BytesIO(self._file.read(size))

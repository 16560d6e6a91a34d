"""Errors whose message is meant for the user: what is wrong, and what to do."""

import errno


class CoenError(Exception):
    """The base of every error that CoEn raises on purpose."""


class InvalidInputError(CoenError):
    """An image, archive, name or setting cannot be used."""


class TooLargeError(InvalidInputError):
    """The input is past a stated limit."""


class NotFoundError(CoenError):
    """No such model, version or task."""


class ConflictError(CoenError):
    """The request is well formed, but the model's state does not allow it."""


class RaceError(ConflictError):
    """Another process changed the model meanwhile. The same call may work now."""


class DamagedStoreError(CoenError):
    """A file in the store is missing, or is not what was written."""


class BusyError(CoenError):
    """There is too much work waiting. Nothing was done, so the call can be repeated."""


class UnavailableError(CoenError):
    """The store cannot be reached just now. The same call may work later."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)

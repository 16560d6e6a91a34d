"""API keys. The store holds only their hashes, and a running server follows its changes."""

import hashlib
import logging
import secrets
import time
from collections.abc import Callable
from functools import partial

from pydantic import BaseModel

from coen.background import Attempts
from coen.errors import ConflictError, DamagedStoreError, InvalidInputError, NotFoundError
from coen.store.records import Record
from coen.store.storage import Storage
from coen.store.versions import model_prefix
from coen_client.wire import Right

REFRESH_SECONDS = 1.0
TRUSTED_SECONDS = 10.0
"""Keys that were read longer ago may have been revoked, and can then only classify."""
_FILE = "keys.json"

logger = logging.getLogger("ray.serve")


class Key(BaseModel):
    name: str
    right: Right
    models: list[str] | None
    """None is every model."""
    sha256: str

    def opens(self, model: str) -> bool:
        return self.models is None or model in self.models


class _KeyFile(Record):
    keys: list[Key]


def read_keys(storage: Storage) -> list[Key] | None:
    """Returns None if there never was a key, which opens the server. An empty list admits none."""
    data = storage.read(_FILE)
    return None if data is None else _KeyFile.from_bytes(data).keys


def add_key(storage: Storage, name: str, right: Right, models: list[str] | None = None) -> str:
    """Returns the secret, which cannot be had again."""
    if not (name.strip() and name.isprintable() and len(name) <= 64):
        raise InvalidInputError("A key's name is 1 to 64 printable characters.")
    for model in models or ():
        model_prefix(model)
    secret = f"coen_{secrets.token_urlsafe(32)}"

    def added(keys: list[Key]) -> list[Key]:
        if any(key.name == name for key in keys):
            raise ConflictError(f"There is a key {name!r}. Remove it, or choose another name.")
        return [*keys, Key(name=name, right=right, models=models, sha256=_digest(secret))]

    _change(storage, added)
    return secret


def remove_key(storage: Storage, name: str) -> None:
    def removed(keys: list[Key]) -> list[Key]:
        if all(key.name != name for key in keys):
            raise NotFoundError(f"There is no key {name!r}. `coen keys list` shows all.")
        return [key for key in keys if key.name != name]

    _change(storage, removed)


class Keyring:
    """The store's keys, reread in the background so that no request waits for the store."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._keys: dict[str, Key] | None = {}
        self._ever_had_keys = False
        self.reading = Attempts("Rereading the keys", self._refresh)
        self.reading.run_once()
        self.reading.repeat(partial(time.sleep, REFRESH_SECONDS))

    @property
    def was_read(self) -> bool:
        return self.reading.has_succeeded

    @property
    def is_outdated(self) -> bool:
        return self.is_required and time.monotonic() - self.reading.succeeded_at > TRUSTED_SECONDS

    @property
    def is_required(self) -> bool:
        return self._keys is not None

    def find(self, secret: str) -> Key | None:
        # Looking up a hash takes no longer for a secret that is nearly right.
        return (self._keys or {}).get(_digest(secret))

    def _refresh(self) -> None:
        """If it raises, the last known keys stand, so that answering outlasts the store."""
        try:
            keys = read_keys(self._storage)
        except DamagedStoreError:
            if self._keys != {}:
                logger.error("The store's %s is damaged, so no key is accepted.", _FILE)
            keys = []
        # A store that vanishes, as an unmounted folder does, must not open the server.
        if keys is not None:
            self._keys, self._ever_had_keys = {key.sha256: key for key in keys}, True
        elif not self._ever_had_keys:
            self._keys = None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _change(storage: Storage, change: Callable[[list[Key]], list[Key]]) -> None:
    while True:
        seen = storage.read(_FILE)
        keys = change([] if seen is None else _KeyFile.from_bytes(seen).keys)
        if storage.swap(_FILE, seen, _KeyFile(keys=keys).to_bytes()):
            return

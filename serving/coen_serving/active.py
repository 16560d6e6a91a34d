"""Which version answers a request, and what a replica does when it cannot find out."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from coen.errors import CoenError, DamagedStoreError, NotFoundError, UnavailableError
from coen.recipe import Classifier
from coen.store.records import Tag
from coen.store.versions import Versions, model_names
from coen_serving.workspace import Workspace

POINTER_SECONDS = 5
"""A store that takes longer to name the active version counts as unreachable."""
WATCH_SECONDS = 5
RETRY_SECONDS = 0.5
PRELOADED_MODELS = 64
"""Any further model is followed from its first request on."""

logger = logging.getLogger("ray.serve")


class Serving(NamedTuple):
    tag: Tag
    classifier: Classifier
    stale: bool = False


class ActiveVersions:
    """Each request reads the pointer, so none that starts after a swap can get the old version.

    A background watch keeps the active versions loaded, for the day that the store is away.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._readers = ThreadPoolExecutor(8)
        self._outage = threading.Event()
        self.last: dict[str, Serving] = {}
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def problem(self) -> str | None:
        if self._outage.is_set():
            return "The store cannot be reached, so answers may come from an old version."
        if any(serving.stale for serving in list(self.last.values())):
            return "A model's active version cannot be loaded, so an earlier one answers."
        return None

    async def resolve(self, model: str, version: int | None) -> Serving:
        """The version that a request is to use throughout."""
        last = self.last.get(model)
        fallback = (
            last._replace(stale=True) if last and version in (None, last.tag.version) else None
        )
        if fallback and self._outage.is_set():
            return fallback
        store, loop = Versions(self._workspace.storage, model), asyncio.get_running_loop()
        try:
            reading = loop.run_in_executor(self._readers, store.tag, version)
            tag = await asyncio.wait_for(reading, POINTER_SECONDS if fallback else None)
            serving = self._kept(model, tag) or await loop.run_in_executor(
                self._readers, self._load, store, tag
            )
        except (DamagedStoreError, UnavailableError, OSError) as error:
            self._note(model, error)
            if fallback:
                return fallback
            raise
        if version is None:
            self.last[model] = serving
        return serving

    def _kept(self, model: str, tag: Tag) -> Serving | None:
        last = self.last.get(model)
        is_same = last and last.tag.manifest_sha256 == tag.manifest_sha256
        return Serving(tag, last.classifier) if last and is_same else None

    def _load(self, store: Versions, tag: Tag) -> Serving:
        return Serving(tag, self._workspace.runtime.load(store, tag))

    def _note(self, model: str | None, error: Exception) -> None:
        if model is None or isinstance(error, UnavailableError | TimeoutError):
            if not self._outage.is_set():
                logger.warning("The store cannot be reached: %r", error)
            self._outage.set()
        elif (last := self.last.get(model)) and not last.stale:
            logger.warning("The model %s keeps version %d: %s", model, last.tag.version, error)
            self.last[model] = last._replace(stale=True)

    def _watch(self) -> None:
        while True:
            if self._outage.wait(WATCH_SECONDS):
                time.sleep(RETRY_SECONDS)
            self._look()

    def _look(self) -> None:
        try:
            names = model_names(self._workspace.storage)
            for model in {*list(self.last), *names[:PRELOADED_MODELS]}:
                self._follow(model)
            self._outage.clear()
        except (UnavailableError, OSError) as error:
            self._note(None, error)

    def _follow(self, model: str) -> None:
        store = Versions(self._workspace.storage, model)
        try:
            tag = store.active()
            self.last[model] = self._kept(model, tag) or self._load(store, tag)
        except NotFoundError:
            self.last.pop(model, None)
        except (DamagedStoreError, OSError) as error:
            self._note(model, error)
        except UnavailableError:
            raise
        except CoenError:
            pass  # Another backbone's model. Its requests are told so.

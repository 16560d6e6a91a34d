"""Which version answers a request, and what a replica does when it cannot find out."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from coen.backbone import Backbone
from coen.errors import CoenError, DamagedStoreError, NotFoundError, UnavailableError
from coen.inference import Predictor
from coen.store.owner import OwnerRecord, read_owner
from coen.store.records import Tag
from coen.store.versions import Versions, model_names
from coen.testset.judge import acceptance_of
from coen_schema.report import Acceptance
from coen_serving.workspace import Workspace

POINTER_SECONDS = 5
"""A store that takes longer to name the active version counts as unreachable."""
WATCH_SECONDS = 5
RETRY_SECONDS = 0.5
PRELOADED_MODELS = 64
"""Any further model is followed from its first request on."""

logger = logging.getLogger("ray.serve")


class LoadedVersion(NamedTuple):
    tag: Tag
    owner: OwnerRecord
    predictor: Predictor
    backbone: Backbone
    """With the version's own preprocessing."""
    acceptance: Acceptance | None
    stale: bool = False


class VersionCache:
    """Keeps each model's active version loaded, to answer with if the store cannot be reached.

    Each request reads the pointer, so none that starts after a swap can get the old version.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._readers = ThreadPoolExecutor(16)
        self._outage = threading.Event()
        self.last: dict[str, LoadedVersion] = {}
        self._refresh()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def problem(self) -> str | None:
        if self._outage.is_set():
            return "The store cannot be reached, so answers may come from an old version."
        if any(loaded.stale for loaded in list(self.last.values())):
            return "A model's active version cannot be loaded, so an earlier one answers."
        return None

    async def resolve(self, model: str, version: int | None) -> LoadedVersion:
        """Returns the version that a request is to use throughout."""
        last = self.last.get(model)
        fallback = (
            last._replace(stale=True) if last and version in (None, last.tag.version) else None
        )
        if fallback and self._outage.is_set():
            return fallback
        store, loop = Versions(self._workspace.storage, model), asyncio.get_running_loop()
        try:
            # Side by side, so that on S3 the second read adds no wait.
            reading = asyncio.gather(
                loop.run_in_executor(self._readers, store.tag, version),
                loop.run_in_executor(self._readers, read_owner, store),
            )
            tag, owner = await asyncio.wait_for(reading, POINTER_SECONDS if fallback else None)
            loaded = self._cached(model, tag, owner) or await loop.run_in_executor(
                self._readers, self._load, store, tag, owner
            )
        except (DamagedStoreError, UnavailableError, OSError) as error:
            self._record_failure(model, error)
            if fallback:
                return fallback
            raise
        if version is None:
            self.last[model] = loaded
        return loaded

    def _cached(self, model: str, tag: Tag, owner: OwnerRecord) -> LoadedVersion | None:
        last = self.last.get(model)
        is_same = last and (last.tag.manifest_sha256, last.owner) == (tag.manifest_sha256, owner)
        return last._replace(tag=tag, stale=False) if last and is_same else None

    def _load(self, store: Versions, tag: Tag, owner: OwnerRecord) -> LoadedVersion:
        runtime = self._workspace.runtime
        loaded = runtime.load_with_backbone(store, tag)
        return LoadedVersion(tag, owner, *loaded, acceptance_of(store, runtime, tag, owner))

    def _record_failure(self, model: str | None, error: Exception) -> None:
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
            self._refresh()

    def _refresh(self) -> None:
        try:
            names = model_names(self._workspace.storage)
            for model in {*list(self.last), *names[:PRELOADED_MODELS]}:
                self._follow(model)
            self._outage.clear()
        except (UnavailableError, OSError) as error:
            self._record_failure(None, error)

    def _follow(self, model: str) -> None:
        store = Versions(self._workspace.storage, model)
        try:
            tag, owner = store.active(), read_owner(store)
            self.last[model] = self._cached(model, tag, owner) or self._load(store, tag, owner)
        except NotFoundError:
            self.last.pop(model, None)
        except (DamagedStoreError, OSError) as error:
            self._record_failure(model, error)
        except UnavailableError:
            raise
        except CoenError:
            pass  # Another backbone's model. Its requests are told so.

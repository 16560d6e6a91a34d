"""Which version answers a request, and what a replica does when it cannot find out."""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from coen.backbone import Backbone
from coen.background import Attempts
from coen.errors import (
    ConflictError,
    DamagedStoreError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from coen.inference import Predictor
from coen.store.owner import OwnerRecord, read_owner
from coen.store.records import Pointer, Tag
from coen.store.versions import Versions, model_names
from coen.testset.judge import acceptance_of
from coen_schema.report import Acceptance
from coen_serving.inference.trial import Trial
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
    trial: Trial | None = None
    """Only the live version has one."""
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
        # Apart from the readers, or a slow load would hold up pointers and pass for an outage.
        self._loaders = ThreadPoolExecutor(4)
        self._loading: dict[tuple[object, ...], Future[LoadedVersion]] = {}
        self._loading_lock = threading.Lock()
        self._unloadable: set[str] = set()
        self._following = Attempts("Following the active versions", self._refresh)
        self._following.run_once()
        self._following.repeat(self._pause)

    @property
    def is_ready(self) -> bool:
        return self._following.has_succeeded and not self._unloadable

    @property
    def problem(self) -> str | None:
        if self._outage.is_set():
            return "The store cannot be reached, so answers may come from an old version."
        if any(loaded.stale for loaded in list(self.last.values())):
            return "A model's active version cannot be loaded, so an earlier one answers."
        if self._unloadable:
            return "A model's active version cannot be loaded."
        return self._following.problem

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
            loaded = self._cached(model, tag, owner) or await asyncio.shield(
                asyncio.wrap_future(self._shared_load(store, tag, owner))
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

    def _shared_load(self, store: Versions, tag: Tag, owner: OwnerRecord) -> Future[LoadedVersion]:
        key = (store.model, tag.version, tag.manifest_sha256, isinstance(tag, Pointer), owner)
        with self._loading_lock:
            if not (future := self._loading.get(key)):
                future = self._loading[key] = self._loaders.submit(self._load, store, tag, owner)
                future.add_done_callback(lambda _: self._loading.pop(key))
        return future

    def _load(self, store: Versions, tag: Tag, owner: OwnerRecord) -> LoadedVersion:
        runtime = self._workspace.runtime
        loaded = runtime.load_with_backbone(store, tag)
        trial = self._load_trial(store, tag, owner) if isinstance(tag, Pointer) else None
        return LoadedVersion(tag, owner, *loaded, acceptance_of(store, runtime, tag, owner), trial)

    def _load_trial(self, store: Versions, live: Pointer, owner: OwnerRecord) -> Trial | None:
        if not (split := owner.traffic) or split.version == live.version:
            return None
        try:
            loaded = self._load(store, store.tag(split.version), owner)
        except (DamagedStoreError, NotFoundError) as error:  # The live version must still answer.
            logger.warning("The model %s tries no version: %s", store.model, error)
            return None
        ours, theirs = store.manifest(live), store.manifest(loaded.tag)
        return Trial(
            split, loaded, live.version, ours.names_for(theirs.labels, theirs, ours.labels)
        )

    def _record_failure(self, model: str | None, error: Exception) -> None:
        if model is None or isinstance(error, UnavailableError | TimeoutError):
            self._outage.set()
        elif (last := self.last.get(model)) and not last.stale:
            logger.warning("The model %s keeps version %d: %s", model, last.tag.version, error)
            self.last[model] = last._replace(stale=True)

    def _pause(self) -> None:
        if self._outage.wait(WATCH_SECONDS):
            time.sleep(RETRY_SECONDS)

    def _refresh(self) -> None:
        failures: dict[str, Exception] = {}
        try:
            names = model_names(self._workspace.storage)
        except (UnavailableError, OSError) as error:
            self._record_failure(None, error)
            raise
        for model in {*list(self.last), *names[:PRELOADED_MODELS]}:
            try:
                self._follow(model)
            except UnavailableError as error:
                self._record_failure(None, error)
                raise
            except Exception as error:  # One model must not keep the others from being followed.
                if model not in self._unloadable | self.last.keys():
                    logger.warning("The model %s cannot be loaded: %s", model, error)
                failures[model] = error
                self._record_failure(model, error)
        self._unloadable = failures.keys() - self.last.keys()
        self._outage.clear()

    def _follow(self, model: str) -> None:
        store = Versions(self._workspace.storage, model)
        try:
            tag, owner = store.active(), read_owner(store)
            self.last[model] = (
                self._cached(model, tag, owner) or self._shared_load(store, tag, owner).result()
            )
        except NotFoundError:
            self.last.pop(model, None)
        except ConflictError, InvalidInputError:
            pass  # Another backbone's or recipe's model. Its requests are told so.

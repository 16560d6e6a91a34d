import asyncio
import time

import pytest

from benchmarks.harness import wait_until
from coen_serving.inference import version_cache
from coen_serving.inference.version_cache import VersionCache
from coen_serving.workspace import Workspace
from tests.samples import digits


@pytest.fixture
def workspace(model, teach):
    teach(digits("01", 2))
    return Workspace(model.store.storage, model.runtime.backbone)


def test_requests_share_one_slow_load_and_none_is_stale(workspace, teach, monkeypatch):
    monkeypatch.setattr(version_cache, "POINTER_SECONDS", 1)
    cache, loads, real = VersionCache(workspace), [], workspace.runtime.load_with_backbone

    def slow(*arguments):
        loads.append(time.sleep(2))
        return real(*arguments)

    async def ask(number):
        await asyncio.sleep(number / 100)
        return await cache.resolve("default", None)

    async def crowd():
        return await asyncio.gather(*map(ask, range(64)))

    monkeypatch.setattr(workspace.runtime, "load_with_backbone", slow)
    teach(digits("2", 2))
    assert {(x.tag.version, x.stale) for x in asyncio.run(crowd())} == {(2, False)}
    assert len(loads) == 1


def test_the_watcher_outlasts_any_error_and_tells_of_it(workspace, teach, monkeypatch):
    monkeypatch.setattr(version_cache, "WATCH_SECONDS", 0.05)
    cache = VersionCache(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(workspace.storage, "folders", lambda _: 1 / 0)
        wait_until(lambda: cache.problem)
    teach(digits("2", 2))
    wait_until(lambda: cache.last["default"].tag.version == 2)
    assert (cache.problem, cache.is_ready) == (None, True)


def test_a_replica_that_cannot_load_a_model_is_not_ready(workspace, model):
    model.store.blobs.delete(model.store.version(None).files["pool.json"])
    cache = VersionCache(workspace)
    assert (cache.is_ready, "cannot be loaded" in cache.problem) == (False, True)

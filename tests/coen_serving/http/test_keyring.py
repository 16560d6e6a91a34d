"""Keys while the store misbehaves."""

import time

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from benchmarks.harness import wait_until
from coen.store import open_storage
from coen_serving.http import keys
from coen_serving.http.auth import AuthMiddleware
from coen_serving.http.keys import Keyring, add_key, remove_key


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(keys, "REFRESH_SECONDS", 0.05)
    monkeypatch.setattr(keys, "TRUSTED_SECONDS", 1)


def statuses(keyring, secret):
    http = TestClient(
        AuthMiddleware(Response(), keyring), headers={"Authorization": f"Bearer {secret}"}
    )
    return [http.post(f"/v1/models/m/{route}").status_code for route in ("classify", "rollback")]


def test_a_key_that_is_revoked_while_reading_fails_changes_nothing_and_then_ends(
    tmp_path, monkeypatch
):
    secret = add_key(storage := open_storage(tmp_path), "ops", "change")
    keyring = Keyring(storage)
    assert statuses(keyring, secret) == [200, 200]
    with monkeypatch.context() as patch:
        patch.setattr(storage, "read", lambda _: 1 / 0)
        remove_key(open_storage(tmp_path), "ops")
        time.sleep(1.1)
        assert statuses(keyring, secret) == [200, 503]
        assert "ZeroDivisionError" in keyring.reading.problem
    wait_until(lambda: not keyring.reading.problem)
    assert statuses(keyring, secret) == [401, 401]


def test_a_server_that_never_read_its_keys_does_not_call_a_key_wrong(tmp_path, monkeypatch):
    secret = add_key(storage := open_storage(tmp_path), "ops", "change")
    monkeypatch.setattr(storage, "read", lambda _: 1 / 0)
    assert statuses(Keyring(storage), secret) == [503, 503]

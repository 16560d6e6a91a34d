"""A real server with keys and structured logs."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest

from benchmarks.harness import as_tar, coen_server, http_client, wait_until
from coen.store import open_storage
from coen_client import Client, ClientError
from coen_serving.http.keys import add_key
from tests.samples import TINY, digits

pytestmark = pytest.mark.slow

TASK, ZERO = as_tar(digits("01", 2)), digits("0", 1)[0].data


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("keyed")


@pytest.fixture(scope="module")
def secrets(store):
    keys = {"admin": ("change", None), "app": ("classify", None), "team": ("change", ["b"])}
    keys["helper"] = ("propose", ["c"])
    return {name: add_key(open_storage(store), name, *rights) for name, rights in keys.items()}


@pytest.fixture(scope="module")
def server(store, secrets):
    with coen_server("--backbone", TINY, "--log-json", store=store) as running:
        for model in "ab":
            Client(running.url, model, key=secrets["admin"]).learn(TASK)
        yield running


def status(server, secret, method, path):
    with http_client(server) as http:
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        return http.request(method, path, headers=headers).status_code


def test_only_health_and_static_pages_are_open(server):
    with http_client(server) as http:
        paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    opened = {path for method, path in routes if status(server, None, method, path) != 401}
    assert opened == {"/health", "/v2", "/v2/health/live", "/v2/health/ready"}
    assert status(server, "coen_wrong", "GET", "/v1/models") == 401
    assert status(server, None, "GET", "/") == 200


@pytest.mark.parametrize(
    ("name", "method", "path", "expected"),
    [
        ("app", "POST", "/v1/models/a/classify", 400),
        ("app", "GET", "/v1/models/a/versions", 200),
        ("app", "GET", "/metrics", 200),
        ("app", "POST", "/v1/models/a/rollback", 403),
        ("app", "POST", "/v1/models/a/tasks", 403),
        ("app", "GET", "/v1/models/a/images", 403),
        ("app", "GET", "/v1/models/a/versions/1/export", 403),
        ("app", "DELETE", "/v1/models/classify", 403),
        ("app", "GET", "/v1/key", 200),
        ("app", "POST", "/v1/models/a/classify?neighbours=1", 403),
        ("app", "GET", "/v1/models/a/review", 403),
        ("app", "PUT", "/v1/models/a/traffic", 403),
        ("helper", "GET", "/v1/key", 200),
        ("helper", "GET", "/v1/models/a/review", 403),
        ("helper", "POST", "/v1/models/c/classify?neighbours=1", 403),
        ("helper", "POST", "/v1/models/c/rollback", 403),
        ("helper", "POST", "/v1/models/c/corrections?label=x", 403),
        ("helper", "POST", "/v1/models/c/edits", 403),
        ("helper", "PUT", "/v1/models/c/traffic", 403),
        ("helper", "PATCH", "/v1/models/c/settings", 403),
        ("helper", "DELETE", "/v1/models/c/tasks/x", 403),
        ("team", "GET", "/v1/models/b/images", 200),
        ("team", "POST", "/v1/models/a/classify", 403),
        ("team", "POST", "/v2/models/a/infer", 403),
        ("team", "GET", "/v1/models/b/%2e%2e/a/images", 404),
        ("team", "GET", "/metrics", 403),
    ],
)
def test_a_key_opens_what_it_is_for(server, secrets, name, method, path, expected):
    assert status(server, secrets[name], method, path) == expected


def test_a_key_sees_only_its_models_and_the_history_names_it(server, secrets):
    team = Client(server.url, "b", key=secrets["team"])
    assert team.models() == ["b"]
    team.correct(ZERO, "zero")
    team.rollback()
    assert [(event.action, event.actor) for event in team.history()] == [
        *((action, "admin") for action in ("submit", "learn", "activate")),
        *((action, "team") for action in ("submit", "correct", "activate", "rollback")),
    ]


def test_a_key_that_may_propose_publishes_nothing_and_reads_no_report(server, secrets):
    admin, helper = (Client(server.url, "c", key=secrets[name]) for name in ("admin", "helper"))
    admin.learn(TASK)
    admin.update_settings(review_queue=5)
    key = helper.classify(digits("0", 1, start=50)[0].data).results[0].id
    assert helper.review_image(key).startswith(b"\x89PNG")
    task = helper.review({key: "0"}, activate=True)
    assert (task.version, task.activated, task.report, admin.versions().active) == (
        2,
        False,
        None,
        1,
    )
    assert [x.proposed_by for x in admin.review_queue().items] == ["helper"]


def test_keys_rotate_without_a_restart(server, store):
    def keys(*arguments):
        command = [sys.executable, "-m", "coen_serving", "keys", *arguments, "--store", store]
        return subprocess.check_output(command, text=True).strip()

    client = Client(server.url, "a", key=keys("add", "new"))
    assert client.classify(ZERO).version == 1
    assert keys("list").splitlines()[-1].split(maxsplit=2) == ["new", "classify", "every model"]
    keys("remove", "new")
    with pytest.raises(ClientError, match="missing or wrong"):
        client.classify(ZERO)


def test_logs_are_json_with_the_request_id_and_hold_no_key(server, secrets, store):
    with http_client(server) as http:
        headers = {"Authorization": f"Bearer {secrets['app']}", "X-Request-ID": "traced"}
        response = http.post("/v1/models/a/classify", content=ZERO, headers=headers)
    assert response.headers["x-request-id"] == "traced"
    log = server.wait_for_line("traced")
    line = json.loads(next(line for line in log.splitlines() if "traced" in line))
    assert line["request_id"] == "traced"
    assert "classify 200" in line["message"]
    assert not any(secret in log + (store / "keys.json").read_text() for secret in secrets.values())


def test_a_damaged_or_vanished_key_file_lets_no_stranger_in(server, secrets, store):
    whole = (store / "keys.json").read_bytes()
    (store / "keys.json").write_bytes(b"{")
    wait_until(lambda: status(server, secrets["admin"], "GET", "/v1/models") == 401)
    (store / "keys.json").unlink()
    with suppress(subprocess.TimeoutExpired):
        server.process.wait(2.5)
    assert status(server, None, "GET", "/v1/models") == 401
    (store / "keys.json").write_bytes(whole)
    wait_until(lambda: status(server, secrets["admin"], "GET", "/v1/models") == 200)

"""The HTTP API of a real server, spoken without the client."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness import Labelled, as_tar
from coen import Model
from tests.samples import TINY, data_of, digits

ZERO, ONE = data_of(digits("01", 1, start=50))
TASK = as_tar(digits("2", 2))


@pytest.fixture
def base(taught):
    return f"/v1/models/{taught.model}"


def test_health_names_the_device_and_engine(http, backbone):
    expected = {"device": backbone.device.type, "engine": backbone.engine, "backbone": TINY}
    assert http.get("/health").json() == {"status": "ok", "problem": None, **expected}


def test_openapi_describes_the_routes_and_its_page_loads_nothing_from_elsewhere(http):
    paths = http.get("/openapi.json").json()["paths"]
    assert {f"{m} {p.removeprefix('/v1/models/{model}')}" for p in paths for m in paths[p]} >= {
        "get /health",
        "get /v1/models",
        "post /classify",
        "post /tasks",
        "get /tasks/{id}",
        "delete /tasks/{id}",
        "get /versions",
        "post /rollback",
    }
    sources = re.findall(r'(?:src|href)="(.*?)"', http.get("/docs").text)
    assert len(sources) == 3
    assert all(source[0] == "/" and http.get(source).is_success for source in sources)


def test_learn_classify_and_roll_back(http, base, taught, served_store):
    accepted = http.post(f"{base}/tasks?recipe=coen", content=TASK)
    assert (accepted.status_code, accepted.json()["state"]) == (202, "queued")
    taught.wait(accepted.json()["id"])
    task = http.get(f"{base}/tasks/{accepted.json()['id']}").json()
    assert (task["state"], task["progress"], task["version"]) == ("succeeded", 1, 2)
    assert (task["activated"], task["error"], task["report"]["skipped"]) == (True, None, [])
    assert task["report"]["transfer"]["passed"] is None
    assert "too few" in task["report"]["transfer"]["reason"]
    assert not list((served_store / "models" / taught.model / "uploads").iterdir())

    listing = http.get(f"{base}/versions").json()
    assert listing["active"] == 2
    assert [
        (v["version"], v["parent"], v["labels"], v["pool_size"]) for v in listing["versions"]
    ] == [
        (1, None, ["0", "1"], 1),
        (2, 1, ["0", "1", "2"], 1),
    ]

    # Plain curl sends this Content-Type with any body.
    curl = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = http.post(f"{base}/classify?top_k=2", content=ZERO, headers=curl).json()
    (result,) = answer["results"]
    assert (answer["version"], result["label"], len(result["top"])) == (2, "0", 2)
    assert result["top"][0] == {"label": "0", "confidence": result["confidence"]}

    old = http.post(f"{base}/classify?version=1", content=ZERO).json()
    assert http.post(f"{base}/rollback", content=b"{}", headers=curl).json() == {"active": 1}
    assert http.post(f"{base}/classify", content=ZERO).json() == old
    assert http.post(f"{base}/rollback", json={"version": 2}).json() == {"active": 2}


def test_a_form_upload_works_whatever_its_field_is_called(http, base, taught):
    task = http.post(f"{base}/tasks", files={"file": TASK}).json()
    assert taught.wait(task["id"]).report.new_labels == ["2"]
    results = http.post(f"{base}/classify", files={"a": ONE, "image": ZERO}).json()["results"]
    assert [result["label"] for result in results] == ["1", "0"]


# Starlette's own limit is 1,000 files.
def test_a_bad_part_fails_alone_and_order_is_kept(http, base):
    parts = [("files", ("x", data)) for data in [ZERO, *[b"junk"] * 50, ONE] * 20]
    results = http.post(f"{base}/classify", files=parts).json()["results"]
    assert [result.get("label") for result in results] == ["0", *[None] * 50, "1"] * 20
    assert "Not an image" in results[1]["error"]


def test_concurrent_requests_to_several_models_keep_their_own_answers(http, base, taught):
    first = taught.model
    taught.model += "-b"
    taught.learn(as_tar(Labelled(f"b{x.label}", x.data) for x in digits("01", 5)))
    cases = [(first, ZERO), (taught.model, ONE), (first, ZERO[:60]), (taught.model, ZERO)] * 10

    def ask(case):
        response = http.post(f"/v1/models/{case[0]}/classify", content=case[1])
        return (
            response.json()["results"][0]["label"] if response.is_success else response.status_code
        )

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, cases)) == ["0", "b1", 400, "b0"] * 10
    assert {first, taught.model} <= set(http.get("/v1/models").json()["models"])


BAD_REQUESTS = [
    ("POST", "/classify", {}, 400, "empty"),
    ("POST", "/classify", {"content": b"junk"}, 400, "Not an image"),
    ("POST", "/classify", {"files": {"note": (None, "hi")}}, 400, "No file is attached"),
    ("POST", "/classify", {"headers": {"Content-Type": "multipart/form-data"}}, 400, "multipart"),
    ("POST", "/classify?top_k=0", {"content": ZERO}, 400, "top_k"),
    ("POST", "/classify?version=x", {"content": ZERO}, 400, "version"),
    ("POST", "/classify?version=7", {"content": ZERO}, 404, "no version 7"),
    ("POST", "-other/classify", {"content": ZERO}, 404, "learnt nothing"),
    ("GET", "/classify", {}, 405, "/docs"),
    ("POST", "/tasks", {}, 400, "zip or tar"),
    ("POST", "/tasks", {"content": ZERO}, 400, "zip or tar"),
    ("POST", "/tasks", {"files": {"a": TASK, "b": TASK}}, 400, "one file"),
    ("POST", "/tasks", {"content": as_tar([Labelled("x", b"junk")])}, 400, "usable image"),
    ("POST", "/tasks", {"content": as_tar([Labelled("0 ", ZERO)])}, 400, "case or spaces"),
    ("POST", "/tasks?recipe=magic", {"content": TASK}, 400, "no recipe 'magic'"),
    ("POST", "-new/tasks", {"content": b"junk"}, 400, "zip or tar"),
    ("POST", " !/tasks", {"content": TASK}, 400, "cannot name a model"),
    ("GET", "/tasks/nope", {}, 404, "no such task"),
    ("DELETE", "/tasks/" + "0" * 32, {}, 404, "no such task"),
    ("GET", "-other/versions", {}, 404, "learnt nothing"),
    ("POST", "/rollback", {"json": {}}, 409, "no parent"),
    ("POST", "/rollback", {"json": {"version": 7}}, 404, "no version 7"),
    ("POST", "-other/rollback", {"json": {"version": 1}}, 404, "no version 1"),
    ("POST", "/rollback", {"json": {"verison": 1}}, 400, "verison"),
    ("POST", "/rollback", {"json": {"version": True}}, 400, "integer"),
    ("POST", "/rollback", {"content": b"{"}, 400, "Invalid JSON"),
    ("POST", "/rollback", {"content": b" " * 70_000}, 413, "over 65,536 bytes"),
    ("POST", "/corrections?label=x", {"content": b"junk"}, 400, "Not an image"),
    ("POST", "/corrections?label=%20", {"content": ZERO}, 400, "blank"),
    ("POST", "/edits", {"json": {}}, 400, "edit is empty"),
    ("POST", "/edits", {"json": {"drop": ["0"]}}, 400, "drop"),
    ("POST", "/edits", {"json": {"drop_labels": ["9"]}}, 404, "no label '9'"),
    ("POST", "/edits", {"json": {"rename": {"0": "1"}}}, 409, "merge them"),
    ("POST", "/imports", {"content": TASK}, 400, "coen export"),
    ("POST", "/prune", {"json": {"versions": [1]}}, 409, "is active"),
    ("POST", "/prune", {"json": {}}, 400, "how many to keep"),
    ("GET", "/diff?a=1&b=5", {}, 404, "no version 5"),
    ("DELETE", "-other", {}, 404, "learnt nothing"),
    ("PUT", "/parts/" + "0" * 64, {"content": TASK}, 400, "SHA-256"),
    ("POST", "/tasks?in_parts=true", {"json": {"parts": ["0" * 64]}}, 409, "no part"),
    ("POST", "/tasks?in_parts=true", {"json": {"parts": ["../active.json"]}}, 400, "pattern"),
    ("POST", "/rollback", {"headers": {"Origin": "http://site.example"}}, 403, "other sites"),
    ("GET", "/versions", {"headers": {"Host": "site.example"}}, 403, "localhost"),
]


def test_bad_input_gets_a_4xx_that_names_the_cause_and_changes_nothing(http, base, served_store):
    def contents():
        return set(served_store.glob("models/**/*"))

    before = contents()
    for method, path, options, status, cause in BAD_REQUESTS:
        response = http.request(method, base + path, **options)
        assert (response.status_code, list(response.json())) == (status, ["error"]), response.text
        assert cause in response.json()["error"]
        assert "Traceback" not in response.text
    assert contents() == before


def test_an_upload_that_breaks_off_makes_no_task(http, base, taught, served_store):
    head = f"POST {base}/tasks HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n"
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
        connection.sendall(head.encode() + TASK)
    assert taught.learn(as_tar(digits("3", 1))).version == 2
    assert len(list((served_store / "models" / taught.model / "tasks").iterdir())) == 2


def test_a_replica_that_cannot_load_the_active_version_says_so(taught, served_store, backbone):
    assert not taught.classify(ZERO).stale
    folder = served_store / "models" / taught.model / "files"
    old_files = set(folder.iterdir())
    taught.learn(TASK, activate=False)
    store = Model(served_store, taught.model, backbone=backbone).store
    for name in store.version(2).files.values():
        if folder / name not in old_files:
            (folder / name).write_bytes(b"damaged")
    store.activate(store.version(2), None)
    answer = taught.classify(ZERO)
    assert (answer.version, answer.stale) == (1, True)
    assert taught.health().status == "degraded"
    assert taught.rollback(1) == 1
    assert not taught.classify(ZERO).stale

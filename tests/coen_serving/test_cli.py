import json
import subprocess
import sys

import pytest

from benchmarks.harness import free_port
from tests.samples import TINY, as_files, digits, write_folder


def run(*arguments, status=0):
    command = [sys.executable, "-m", "coen_serving", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def coen(server, client):
    return lambda *a, **options: run(*a, "--url", server.url, "--model", client.model, **options)


def test_a_whole_day_at_the_command_line(coen, tmp_path):
    train = write_folder(tmp_path / "data/train", as_files(digits("01", 8)))
    test = write_folder(tmp_path / "data/test", as_files(digits("012", 2, start=50)))
    (test / "notes.txt").write_text("not an image")
    assert "Version 1 is live." in coen("learn", train.parent)

    evaluation = json.loads(coen("evaluate", test.parent, "--json"))
    assert (evaluation["correct"], evaluation["images"]) == (4, 6)
    assert evaluation["untaught_labels"] == ["2"]

    more = write_folder(tmp_path / "more", as_files(digits("2", 8)))
    assert json.loads(coen("learn", more, "--json"))["report"]["new_labels"] == ["2"]
    assert "Version 1: 66.7%, 4 of 6." in coen("evaluate", test, "--version", 1)

    assert coen("classify", test / "0/0.png").startswith(f"{test / '0/0.png'}  0 ")
    results = json.loads(coen("classify", test, "--json"))["results"]
    assert [r["file"] for r in results] == sorted(map(str, test.rglob("*.png")))

    assert coen("rollback") == "Version 1 is live.\n"
    assert [line[0] for line in coen("versions").splitlines()] == [" ", "*", " "]
    assert json.loads(coen("rollback", 2, "--json")) == {"active": 2}
    assert json.loads(coen("versions", "--json"))["active"] == 2


def test_failures_exit_non_zero_and_say_why(coen, taught, tmp_path):
    bad = write_folder(tmp_path, {"x/\x1b[2J.png": b"junk"})
    assert "\\x1b[2J.png: Not an image" in coen("classify", bad, status=1)
    assert "usable image" in coen("learn", bad, status=1)
    assert "no version 9" in coen("rollback", 9, status=1)
    assert "does not exist" in coen("evaluate", tmp_path / "missing", status=2)
    assert "coen serve" in run("versions", "--url", f"127.0.0.1:{free_port()}", status=1)


def test_serve_refuses_before_it_starts_anything(server, served_store, tmp_path, monkeypatch):
    monkeypatch.delenv("COEN_API_KEY", raising=False)

    def refusal(*options, store=tmp_path):
        common = ("--backbone", TINY, "--store", store, "--port", free_port())
        return run("serve", *common, *options, status=1)

    assert "no GPU" in refusal("--device", "cuda:99")
    assert "Cannot listen" in refusal("--port", server.url.rpartition(":")[2])
    assert "COEN_API_KEY" in refusal("--host", "0.0.0.0")
    assert "Another server" in refusal(store=served_store)


def test_commands_that_talk_to_a_server_load_neither_torch_nor_ray():
    code = "import sys, coen_serving.cli, coen_serving.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray"} & set(loaded)

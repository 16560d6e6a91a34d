import asyncio
import json
import shutil
import subprocess

import pytest

from benchmarks.harness import as_tar
from coen import Model
from coen_client import AsyncClient, ClientError, wire
from tests.samples import as_files, data_of, digits, write_folder


class Awaiting:
    """An `AsyncClient` whose calls are each run to their end."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        return lambda *a, **options: self._runner.run(getattr(self._client, name)(*a, **options))


@pytest.fixture(params=["sync", "async"])
def either(request, server, client):
    if request.param == "sync":
        yield client
        return
    with asyncio.Runner() as runner:
        yield (remote := Awaiting(AsyncClient(server.url, client.model), runner))
        remote.close()


def test_every_call_works_on_either_client(either, client, tmp_path, served_store, backbone):
    zero, odd = data_of(digits("07", 1, start=50))
    assert either.health().status == "ok"
    assert either.learn(write_folder(tmp_path, as_files(digits("01", 3)))).version == 1
    assert client.model in either.models()
    task = either.submit(as_tar(digits("2", 3)))
    assert either.wait(task.id) == either.task(task.id)
    with pytest.raises(ClientError, match="already succeeded"):
        either.cancel(task.id)
    assert either.correct(odd, "odd").report.new_labels == ["odd"]
    assert [x.label for x in either.classify([zero, odd]).results] == ["0", "odd"]
    assert either.edit(drop_labels=["2"]).report.dropped.images == 3
    assert [x.kind for x in either.tasks()] == ["learn", "learn", "correct", "edit"]
    assert [x.label for x in either.images()] == ["0"] * 3 + ["1"] * 3 + ["odd"]

    local = Model(served_store, client.model, backbone=backbone)
    assert (either.version().report, either.diff(1, 4)) == (local.report(), local.diff(1, 4))
    assert [x for x in either.history() if x.action != "submit"] == local.history()

    assert either.export_version(bundle := tmp_path / "bundle") == 4
    assert (either.purge(), either.rollback(1), either.prune(keep=0)) == ([2, 3], 1, [4])
    assert either.import_version(bundle).version == either.versions().active == 5
    assert either.delete() == [1, 5]


@pytest.mark.parametrize(
    "command", [["bash", "curl.sh"], ["node", "fetch.mjs"]], ids=["curl", "JavaScript"]
)
def test_the_examples_teach_and_classify(server, client, tmp_path, command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on the PATH.")
    write_folder(tmp_path, {"task": as_tar(digits("01", 5)), "image": digits("1", 1, 50)[0].data})
    arguments = [server.url, client.model, tmp_path / "task", tmp_path / "image"]
    output = subprocess.check_output([*command, *arguments], cwd="clients/examples", timeout=120)
    assert json.loads(output)["results"][0]["label"] == "1"


def test_the_async_client_s_calls_can_overlap(server, taught):
    async def scenario():
        async with AsyncClient(server.url, taught.model) as remote:
            return await asyncio.gather(*map(remote.classify, data_of(digits("10", 1))))

    assert [answer.results[0].label for answer in asyncio.run(scenario())] == ["1", "0"]


def test_one_version_answers_a_long_call_though_another_goes_live(taught):
    def images():
        yield from data_of(digits("0", 70))
        taught.learn(as_tar(digits("2", 1)))
        yield b"junk"

    answer = taught.classify(images())
    assert answer.version == 1
    assert [len(result.top) for result in answer.results[:-1]] == [2] * 70
    assert isinstance(answer.results[-1], wire.Error)

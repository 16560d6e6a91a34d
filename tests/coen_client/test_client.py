import asyncio
import inspect
import json
import shutil
import subprocess

import pytest

from benchmarks.harness import as_tar
from coen.holdings import Diff
from coen.report import Report
from coen_client import AsyncClient, Client, ClientError, reports, wire
from tests.samples import as_files, data_of, digits, write_folder


def test_both_clients_offer_the_same_calls():
    def signatures(client):
        return {n: inspect.signature(f) for n, f in vars(client).items() if not n.startswith("_")}

    assert signatures(Client) == signatures(AsyncClient)


def test_the_wire_types_hold_every_field_of_the_library_s():
    def fields(kind):
        definitions = kind.model_json_schema()
        types = {kind.__name__: definitions, **definitions["$defs"]}
        return {name: set(schema["properties"]) for name, schema in types.items()}

    assert fields(reports.Report) == fields(Report)
    assert fields(wire.Diff) == fields(Diff)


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


def test_the_async_client_learns_classifies_and_rolls_back(server, client, tmp_path):
    folder = write_folder(tmp_path, as_files(digits("01", 5)))

    async def scenario():
        async with AsyncClient(server.url, client.model) as remote:
            assert (await remote.health()).status == "ok"
            assert (await remote.learn(folder)).version == 1
            task = await remote.submit(as_tar(digits("2", 5)))
            assert await remote.wait(task.id) == await remote.task(task.id)
            answers = await asyncio.gather(*map(remote.classify, sorted(folder.glob("*/[05].png"))))
            assert [answer.results[0].label for answer in answers] == ["0", "1"]
            assert await remote.rollback() == (await remote.versions()).active == 1
            assert client.model in await remote.models()
            with pytest.raises(ClientError, match="already succeeded"):
                await remote.cancel(task.id)

    asyncio.run(scenario())


def test_one_version_answers_a_long_call_though_another_goes_live(taught):
    def images():
        yield from data_of(digits("0", 70))
        taught.learn(as_tar(digits("2", 1)))
        yield b"junk"

    answer = taught.classify(images())
    assert answer.version == 1
    assert [len(result.top) for result in answer.results[:-1]] == [2] * 70
    assert isinstance(answer.results[-1], wire.Error)

import asyncio
import inspect

import pytest

from benchmarks.harness import as_tar
from coen_client import AsyncClient, Client, ClientError, wire
from tests.samples import as_files, data_of, digits, write_folder


def test_both_clients_offer_the_same_calls():
    def signatures(client):
        return {n: inspect.signature(f) for n, f in vars(client).items() if not n.startswith("_")}

    assert signatures(Client) == signatures(AsyncClient)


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

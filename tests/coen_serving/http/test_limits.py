"""Large requests, overload and uploads in parts, on a real server."""

import asyncio
import socket
import time

import httpx
import pytest
from PIL import Image

from benchmarks.harness import as_tar
from coen.data.limits import MAX_IMAGE_BYTES
from coen_client import ClientError, packing
from coen_serving.http.limits import MAX_UPLOAD_BYTES, BodyLimitMiddleware
from tests.samples import as_files, digits, encode, write_folder

MEGABYTE = bytes(2**20)
EDITS = "/v1/models/m/edits"


@pytest.mark.parametrize(
    ("route", "limit"), [("classify", MAX_IMAGE_BYTES), ("tasks", MAX_UPLOAD_BYTES)]
)
def test_a_declared_size_is_refused_before_any_of_it_is_sent(http, route, limit):
    head = f"POST /v1/models/m/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}"
    with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("headers", "status"), [({}, 413), ({"Origin": "http://a.example"}, 403)])
def test_a_refused_chunked_body_is_never_held(server, http, headers, status):
    holders = server.processes("Proxy") + server.processes(":Classifier")
    sizes = []

    def body():
        for _ in range(400):
            sizes.append(sum(process.memory_info().rss for process in holders))
            yield MEGABYTE

    response = http.post(EDITS, content=body(), headers=headers)
    assert (response.status_code, len(holders)) == (status, 2)
    assert max(sizes) - sizes[0] < 150 * 2**20


def test_bodies_share_an_allowance_that_comes_back():
    async def scenario():
        release, holding = asyncio.Event(), asyncio.Semaphore(0)

        async def app(scope, receive, send):
            await receive()
            holding.release()
            if scope["path"] == EDITS:
                await release.wait()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

        http = httpx.AsyncClient(
            transport=httpx.ASGITransport(BodyLimitMiddleware(app)), base_url="http://x"
        )
        held = [asyncio.create_task(http.post(EDITS, content=MEGABYTE * 16)) for _ in range(4)]
        for _ in held:
            await holding.acquire()
        refused = await http.post(EDITS, content=b"x")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        assert (await http.post("/rollback", content=b"x")).is_success
        release.set()
        await asyncio.gather(*held)
        assert (await http.post(EDITS, content=b"x")).is_success

    asyncio.run(scenario())


def test_overload_is_refused_and_rollback_still_answers(server, taught):
    image = digits("0", 1)[0].data

    async def flood():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(limits=limits, timeout=300, trust_env=False) as http:
            url = f"{server.url}/v1/models/{taught.model}/classify"
            requests = [asyncio.create_task(http.post(url, content=image)) for _ in range(600)]
            for finished in asyncio.as_completed(requests):
                if (answer := await finished).status_code == 429:
                    break
            assert await asyncio.to_thread(taught.rollback, 1) == 1
            return answer, await asyncio.gather(*requests)

    refused, answers = asyncio.run(flood())
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
    assert {answer.status_code for answer in answers} == {200, 429}


@pytest.mark.slow
def test_clients_that_stall_block_nobody_and_time_out_quietly(server, http, taught):
    log, stalled = server.log.read_text(), []
    for route, sent in [("classify", 1)] * 256 + [("classify", 2**21), ("tasks", 2**21)] * 4:
        head = f"POST /v1/models/{taught.model}/{route} HTTP/1.1\r\nHost: localhost\r\n"
        stalled.append(socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60))
        stalled[-1].sendall(f"{head}Content-Length: {2**22}\r\n\r\n".encode() + bytes(sent))
    assert taught.classify(digits("0", 1)[0].data).version == 1
    for connection in stalled[::2]:
        connection.close()
    for connection in stalled[1::2]:
        with connection:
            assert connection.recv(4096).startswith(b"HTTP/1.1 408")
    time.sleep(1)
    assert server.log.read_text() == log


def test_an_image_too_long_to_resize_is_refused_alone(taught):
    long, good = taught.classify(
        [encode(Image.new("1", (68_000_000, 1))), digits("0", 1)[0].data]
    ).results
    assert ("A side is over" in long.error, good.label) == (True, "0")


def test_a_large_task_goes_in_parts_and_resumes(client, tmp_path, served_store, monkeypatch):
    monkeypatch.setattr(packing, "PART_BYTES", 3000)
    folder, sent = write_folder(tmp_path, as_files(digits("01", 6))), []
    (folder / "0/gone.png").symlink_to("nowhere")

    def cut_at_the_fourth(request):
        if request.method == "PUT":
            sent.append(request.url.path)
            if len(sent) == 4:
                raise httpx.WriteError("cut")

    client._http.event_hooks["request"] = [cut_at_the_fourth]
    with pytest.raises(ClientError, match="cut"):
        client.learn(folder)
    report = client.learn(folder).report
    assert (report.images, [item.name for item in report.skipped]) == (12, ["0/gone.png"])
    assert not set(sent[:3]) & set(sent[3:])
    assert not list(served_store.glob(f"models/{client.model}/uploads/*"))


def test_tasks_can_share_parts_and_a_refused_one_leaves_none(client, served_store, monkeypatch):
    monkeypatch.setattr(packing, "PART_BYTES", 8192)
    archive = as_tar(digits("01", 15))
    tasks = [client.submit(archive), client.submit(archive)]
    assert [client.wait(task.id).version for task in tasks] == [1, 2]
    with pytest.raises(ClientError, match="cut short"):
        client.submit(archive[:20_000])
    assert not list(served_store.glob(f"models/{client.model}/uploads/*"))

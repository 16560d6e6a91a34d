import httpx
import pytest

from coen_client import Client, ClientError

BUSY = httpx.Response(429, json={"error": "busy"}, headers={"Retry-After": "7"})
AWAY = httpx.Response(503, json={"error": "away"})
DONE = httpx.Response(200, json={"active": 1})


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", (taken := []).append)
    return taken


def client_meeting(*outcomes):
    pending = iter(outcomes)

    def respond(request):
        if isinstance(outcome := next(pending), Exception):
            raise outcome
        return outcome

    client = Client()
    client._http = httpx.Client(base_url="http://x", transport=httpx.MockTransport(respond))
    return client


def test_what_can_be_repeated_is_and_retry_after_is_honoured(pauses):
    assert client_meeting(httpx.ReadError("lost"), BUSY, AWAY, DONE).rollback(1) == 1
    assert pauses == [0.25, 7, 1]


@pytest.mark.parametrize("doubt", [httpx.ReadError("lost"), AWAY])
@pytest.mark.parametrize("call", [Client.rollback, Client.delete, lambda c: c.submit(b"tar")])
def test_what_may_have_happened_is_not_done_twice(pauses, call, doubt):
    with pytest.raises(ClientError, match=r"lost|away"):
        call(client_meeting(doubt, DONE))
    assert pauses == []


def test_anything_is_retried_that_surely_did_not_happen(pauses):
    assert client_meeting(httpx.ConnectError("refused"), BUSY, DONE).rollback() == 1


def test_retries_end(pauses):
    with pytest.raises(ClientError, match="busy") as refusal:
        client_meeting(*[BUSY] * 9).rollback(1)
    assert (refusal.value.status, len(pauses)) == (429, 3)

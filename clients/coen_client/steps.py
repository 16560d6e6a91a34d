"""An operation is a generator of steps, so that the sync and the async client share its logic."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from coen_client import wire

MAX_PAUSE_SECONDS = 60


class ClientError(Exception):
    """The server refused, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Request:
    """Its outcome is the response, or the `httpx.TransportError`."""

    method: str
    path: str
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for httpx."""
    repeatable: bool = False
    """Whether it does no harm if the server carries it out twice."""


@dataclass(frozen=True)
class Pause:
    seconds: float


type Step = Request | Pause | Callable[[], object]
"""A callable reads or writes files, which must not block an event loop."""
type Operation[T] = Generator[Step, Any, T]


def fetch(request: Request) -> Operation[bytes]:
    response: httpx.Response = yield request
    if not response.is_success:
        raise ClientError(
            _parse(response.content, wire.Error, response).error, response.status_code
        )
    return response.content


def call[Reply: BaseModel](request: Request, reply: type[Reply]) -> Operation[Reply]:
    return _parse((yield from fetch(request)), reply)


def with_retries[T](operation: Operation[T], retries: int, url: httpx.URL) -> Operation[T]:
    outcome = None
    with closing(operation):
        while True:
            try:
                step = operation.send(outcome)
            except StopIteration as stop:
                result: T = stop.value
                return result
            outcome = yield step
            for attempt in range(retries):
                if not (isinstance(step, Request) and _should_retry(step, outcome)):
                    break
                yield Pause(_pause(outcome, attempt))
                outcome = yield step
            if isinstance(outcome, httpx.TransportError):
                cause = str(outcome) or type(outcome).__name__
                message = f"No answer from {url} ({cause}). Is `coen serve` running?"
                raise ClientError(message) from outcome


def _should_retry(request: Request, outcome: httpx.Response | httpx.TransportError) -> bool:
    """Whether a retry is safe. Only a refused connection and a 429 mean that nothing was done."""
    if isinstance(outcome, httpx.TransportError):
        return request.repeatable or isinstance(outcome, httpx.ConnectError)
    status = outcome.status_code
    # Serve's proxy answers 500 in plain text when a replica dies under a request.
    is_passing = status in (502, 503, 504) or (status == 500 and outcome.content[:1] != b"{")
    return status == 429 or (request.repeatable and is_passing)


def _pause(outcome: httpx.Response | httpx.TransportError, attempt: int) -> float:
    asked = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    return min(float(asked) if asked.isdecimal() else 0.25 * 2.0**attempt, MAX_PAUSE_SECONDS)


def _parse[Reply: BaseModel](
    content: bytes, kind: type[Reply], refusal: httpx.Response | None = None
) -> Reply:
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        message = f"The server did not answer as CoEn does: {content[:200]!r}"
        raise ClientError(message, refusal.status_code if refusal else 200) from None

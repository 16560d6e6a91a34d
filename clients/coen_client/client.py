"""The sync and async clients. They differ only in how they wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, Self

import httpx

from coen_client import operations, wire
from coen_client.operations import (
    ClientError,
    ImageSource,
    OnProgress,
    Operation,
    Pause,
    Request,
    Source,
    T,
)

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """Talks to one model on a CoEn server. Every refusal raises `ClientError`."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        model: str = "default",
        *,
        key: str | None = None,
        timeout: float = 300,
    ) -> None:
        self.model = model
        self._http = httpx.Client(**_http_options(url, key, timeout))

    def health(self) -> wire.Health:
        return self._run(operations.health())

    def models(self) -> list[str]:
        return self._run(operations.models()).models

    def classify(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        top_k: int | None = None,
        version: int | None = None,
    ) -> wire.Classification:
        """Any number of images, as paths or bytes. A bad one gets an `Error` in its place."""
        return self._run(operations.classify(self.model, images, top_k, version))

    def learn(
        self, source: Source, *, recipe: str | None = None, on_progress: OnProgress | None = None
    ) -> wire.Task:
        """Submits a folder or archive of `<label>/<image>`, and waits until it is learnt."""
        return self._run(operations.learn(self.model, source, recipe, on_progress))

    def submit(self, source: Source, *, recipe: str | None = None) -> wire.Task:
        """Returns once the server has the upload safe on disk."""
        return self._run(operations.submit(self.model, source, recipe))

    def task(self, task_id: str) -> wire.Task:
        return self._run(operations.task(self.model, task_id))

    def wait(self, task_id: str, *, on_progress: OnProgress | None = None) -> wire.Task:
        """Returns the task once it has ended, however it ended."""
        return self._run(operations.wait(self.model, task_id, on_progress))

    def cancel(self, task_id: str) -> wire.Task:
        return self._run(operations.cancel(self.model, task_id))

    def versions(self) -> wire.Versions:
        return self._run(operations.versions(self.model))

    def rollback(self, version: int | None = None) -> int:
        """Activates `version`, by default the active one's parent, and returns its number."""
        return self._run(operations.rollback(self.model, version)).active

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, operation: Operation[T]) -> T:
        response = None
        with closing(operation), _reaching(self._http.base_url):
            while isinstance(step := _advance(operation, response), Request | Pause):
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                else:
                    response = self._http.request(
                        step.method, step.path, content=step.upload, **step.options
                    )
        return step


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        model: str = "default",
        *,
        key: str | None = None,
        timeout: float = 300,
    ) -> None:
        self.model = model
        self._http = httpx.AsyncClient(**_http_options(url, key, timeout))

    async def health(self) -> wire.Health:
        return await self._run(operations.health())

    async def models(self) -> list[str]:
        return (await self._run(operations.models())).models

    async def classify(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        top_k: int | None = None,
        version: int | None = None,
    ) -> wire.Classification:
        return await self._run(operations.classify(self.model, images, top_k, version))

    async def learn(
        self, source: Source, *, recipe: str | None = None, on_progress: OnProgress | None = None
    ) -> wire.Task:
        return await self._run(operations.learn(self.model, source, recipe, on_progress))

    async def submit(self, source: Source, *, recipe: str | None = None) -> wire.Task:
        return await self._run(operations.submit(self.model, source, recipe))

    async def task(self, task_id: str) -> wire.Task:
        return await self._run(operations.task(self.model, task_id))

    async def wait(self, task_id: str, *, on_progress: OnProgress | None = None) -> wire.Task:
        return await self._run(operations.wait(self.model, task_id, on_progress))

    async def cancel(self, task_id: str) -> wire.Task:
        return await self._run(operations.cancel(self.model, task_id))

    async def versions(self) -> wire.Versions:
        return await self._run(operations.versions(self.model))

    async def rollback(self, version: int | None = None) -> int:
        return (await self._run(operations.rollback(self.model, version))).active

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, operation: Operation[T]) -> T:
        with _reaching(self._http.base_url):
            # The first step may pack a whole folder, which must not block the event loop.
            step = await asyncio.to_thread(_advance, operation, None)
            with closing(operation):
                while isinstance(step, Request | Pause):
                    response = None
                    if isinstance(step, Pause):
                        await asyncio.sleep(step.seconds)
                    else:
                        content = _chunks(step.upload) if step.upload else None
                        response = await self._http.request(
                            step.method, step.path, content=content, **step.options
                        )
                    step = _advance(operation, response)
        return step


def _http_options(url: str, key: str | None, timeout: float) -> dict[str, Any]:
    url = url if "://" in url else f"http://{url}"
    try:
        host = httpx.URL(url).host
    except httpx.InvalidURL as error:
        raise ClientError(f"{url!r} is not a URL: {error}") from None
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
        "timeout": timeout,
        # Images meant for this machine must not leave it through HTTP_PROXY.
        "trust_env": host not in ("127.0.0.1", "localhost", "::1"),
    }


def _advance(operation: Operation[T], response: httpx.Response | None) -> Request | Pause | T:
    try:
        return operation.send(response)
    except StopIteration as stop:
        result: T = stop.value
        return result


@contextmanager
def _reaching(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        cause = str(error) or type(error).__name__
        raise ClientError(f"No answer from {url} ({cause}). Is `coen serve` running?") from error


async def _chunks(stream: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(stream.read, 2**20):
        yield chunk

"""The sync and async clients. They differ only in how they wait."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import wraps
from typing import Any, Concatenate, Self

import httpx

from coen_client import operations
from coen_client.steps import ClientError, Operation, Pause, Request, Step, with_retries

DEFAULT_URL = "http://127.0.0.1:8000"


class _Base[Http: (httpx.Client, httpx.AsyncClient)]:
    _open: Callable[..., Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        model: str = "default",
        *,
        key: str | None = None,
        timeout: float = 300,
        retries: int = 3,
    ) -> None:
        """A request is retried only where doing it twice would do no harm."""
        url = url if "://" in url else f"http://{url}"
        try:
            host = httpx.URL(url).host
        except httpx.InvalidURL as error:
            raise ClientError(f"{url!r} is not a URL: {error}") from None
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):  # httpx would quote it in its error.
            raise ClientError("The key holds characters that no key has. Copy it again.")
        self.model = model
        self._retries = retries
        self._http: Http = self._open(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout,
            # Images meant for this machine must not leave it through HTTP_PROXY.
            trust_env=host not in ("127.0.0.1", "localhost", "::1"),
        )


def _blocking[**P, T](
    operation: Callable[Concatenate[str, P], Operation[T]],
) -> Callable[Concatenate[Client, P], T]:
    @wraps(operation)
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        outcome = None
        started = operation(self.model, *args, **kwargs)
        with closing(with_retries(started, self._retries, self._http.base_url)) as steps:
            while True:
                try:
                    step = steps.send(outcome)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                outcome = self._take(step)

    return method


def _awaitable[**P, T](
    operation: Callable[Concatenate[str, P], Operation[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        outcome = None
        started = operation(self.model, *args, **kwargs)
        with closing(with_retries(started, self._retries, self._http.base_url)) as steps:
            while True:
                try:
                    step = steps.send(outcome)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                outcome = await self._take(step)

    return method


class Client(_Base[httpx.Client]):
    """Talks to one model on a CoEn server. Every refusal raises `ClientError`."""

    _open = httpx.Client

    health = _blocking(operations.health)
    rights = _blocking(operations.rights)
    models = _blocking(operations.models)
    classify = _blocking(operations.classify)
    submit = _blocking(operations.submit)
    learn = _blocking(operations.learn)
    dry_run = _blocking(operations.dry_run)
    correct = _blocking(operations.correct)
    edit = _blocking(operations.edit)
    import_version = _blocking(operations.import_version)
    export_version = _blocking(operations.export_version)
    settings = _blocking(operations.settings)
    update_settings = _blocking(operations.update_settings)
    review_queue = _blocking(operations.review_queue)
    review_image = _blocking(operations.review_image)
    review = _blocking(operations.review)
    traffic = _blocking(operations.traffic)
    set_traffic = _blocking(operations.set_traffic)
    end_traffic = _blocking(operations.end_traffic)
    add_test_images = _blocking(operations.add_test_images)
    test_set = _blocking(operations.test_set)
    delete_test_set = _blocking(operations.delete_test_set)
    test_score = _blocking(operations.test_score)
    task = _blocking(operations.task)
    tasks = _blocking(operations.tasks)
    cancel = _blocking(operations.cancel)
    wait = _blocking(operations.wait)
    versions = _blocking(operations.versions)
    version = _blocking(operations.version)
    diff = _blocking(operations.diff)
    images = _blocking(operations.images)
    history = _blocking(operations.history)
    rollback = _blocking(operations.rollback)
    purge = _blocking(operations.purge)
    prune = _blocking(operations.prune)
    delete = _blocking(operations.delete)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, step: Step) -> object:
        if isinstance(step, Pause):
            time.sleep(step.seconds)
            return None
        if not isinstance(step, Request):
            return step()
        try:
            return self._http.request(step.method, step.path, **step.options)
        except httpx.TransportError as error:
            return error


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client`, for asyncio."""

    _open = httpx.AsyncClient

    health = _awaitable(operations.health)
    rights = _awaitable(operations.rights)
    models = _awaitable(operations.models)
    classify = _awaitable(operations.classify)
    submit = _awaitable(operations.submit)
    learn = _awaitable(operations.learn)
    dry_run = _awaitable(operations.dry_run)
    correct = _awaitable(operations.correct)
    edit = _awaitable(operations.edit)
    import_version = _awaitable(operations.import_version)
    export_version = _awaitable(operations.export_version)
    settings = _awaitable(operations.settings)
    update_settings = _awaitable(operations.update_settings)
    review_queue = _awaitable(operations.review_queue)
    review_image = _awaitable(operations.review_image)
    review = _awaitable(operations.review)
    traffic = _awaitable(operations.traffic)
    set_traffic = _awaitable(operations.set_traffic)
    end_traffic = _awaitable(operations.end_traffic)
    add_test_images = _awaitable(operations.add_test_images)
    test_set = _awaitable(operations.test_set)
    delete_test_set = _awaitable(operations.delete_test_set)
    test_score = _awaitable(operations.test_score)
    task = _awaitable(operations.task)
    tasks = _awaitable(operations.tasks)
    cancel = _awaitable(operations.cancel)
    wait = _awaitable(operations.wait)
    versions = _awaitable(operations.versions)
    version = _awaitable(operations.version)
    diff = _awaitable(operations.diff)
    images = _awaitable(operations.images)
    history = _awaitable(operations.history)
    rollback = _awaitable(operations.rollback)
    purge = _awaitable(operations.purge)
    prune = _awaitable(operations.prune)
    delete = _awaitable(operations.delete)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take(self, step: Step) -> object:
        if isinstance(step, Pause):
            await asyncio.sleep(step.seconds)
            return None
        if not isinstance(step, Request):
            return await asyncio.to_thread(step)
        try:
            return await self._http.request(step.method, step.path, **step.options)
        except httpx.TransportError as error:
            return error

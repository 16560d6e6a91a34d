"""Each call to the API as a generator that does no network I/O, for both clients to drive."""

import io
import tarfile
import tempfile
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from coen_client import wire

IMAGES_PER_REQUEST = 64
BYTES_PER_REQUEST = 32 * 2**20
POLL_SECONDS = 0.25

ImageSource = str | PathLike[str] | bytes
Source = str | PathLike[str] | bytes
"""A folder, an archive, or an archive's bytes."""
OnProgress = Callable[[wire.Task], None]


class ClientError(Exception):
    """The server refused, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for httpx."""
    upload: IO[bytes] | None = None


@dataclass(frozen=True)
class Pause:
    seconds: float


T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)
Operation = Generator[Request | Pause, httpx.Response | None, T]


def health() -> Operation[wire.Health]:
    return _call(Request("GET", "/health"), wire.Health)


def models() -> Operation[wire.Models]:
    return _call(Request("GET", "/v1/models"), wire.Models)


def classify(
    model: str, images: ImageSource | Iterable[ImageSource], top_k: int | None, version: int | None
) -> Operation[wire.Classification]:
    sources = iter([images] if isinstance(images, str | PathLike | bytes) else images)
    parts = []
    while chunk := _next_chunk(sources):
        files = [("files", ("image", data)) for data in chunk]
        options = {"files": files, "params": _given(top_k=top_k, version=version)}
        request = Request("POST", _path(model, "classify"), options)
        parts.append((yield from _call(request, wire.Classification)))
        version = parts[0].version  # One version answers for all, whatever goes live meanwhile.
    if not parts:
        raise ClientError("There are no images to classify.")
    results = [result for part in parts for result in part.results]
    return parts[0].model_copy(update={"results": results})


def submit(model: str, source: Source, recipe: str | None) -> Operation[wire.Task]:
    with ExitStack() as stack:
        if isinstance(source, bytes):
            upload: IO[bytes] = io.BytesIO(source)
        elif Path(source).is_dir():
            upload = stack.enter_context(tempfile.TemporaryFile())
            _pack(Path(source), upload)
        else:
            upload = stack.enter_context(Path(source).open("rb"))
        request = Request("POST", _path(model, "tasks"), {"params": _given(recipe=recipe)}, upload)
        return (yield from _call(request, wire.Task))


def task(model: str, task_id: str) -> Operation[wire.Task]:
    return _call(Request("GET", _path(model, "tasks", task_id)), wire.Task)


def cancel(model: str, task_id: str) -> Operation[wire.Task]:
    return _call(Request("DELETE", _path(model, "tasks", task_id)), wire.Task)


def wait(model: str, task_id: str, on_progress: OnProgress | None) -> Operation[wire.Task]:
    pause = POLL_SECONDS / 8  # A small task is done before a whole pause would be.
    while True:
        status = yield from task(model, task_id)
        if on_progress:
            on_progress(status)
        if status.finished:
            return status
        yield Pause(pause)
        pause = min(1.5 * pause, POLL_SECONDS)


def learn(
    model: str, source: Source, recipe: str | None, on_progress: OnProgress | None
) -> Operation[wire.Task]:
    accepted = yield from submit(model, source, recipe)
    finished = yield from wait(model, accepted.id, on_progress)
    if finished.state != "succeeded":
        raise ClientError(finished.error or f"The task was {finished.state}.")
    return finished


def versions(model: str) -> Operation[wire.Versions]:
    return _call(Request("GET", _path(model, "versions")), wire.Versions)


def rollback(model: str, version: int | None) -> Operation[wire.Active]:
    request = Request("POST", _path(model, "rollback"), {"json": _given(version=version)})
    return _call(request, wire.Active)


def _call(request: Request, reply: type[Reply]) -> Operation[Reply]:
    response = yield request
    assert response is not None
    try:
        if response.is_success:
            return reply.model_validate_json(response.content)
        message = wire.Error.model_validate_json(response.content).error
    except ValidationError:
        message = f"{response.url} did not answer as CoEn does: {response.text[:200]!r}"
    raise ClientError(message, response.status_code)


def _path(model: str, *rest: str) -> str:
    return "/v1/models/" + "/".join(quote(part, safe="") for part in (model, *rest))


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _next_chunk(sources: Iterable[ImageSource]) -> list[bytes]:
    chunk = []
    for source in islice(sources, IMAGES_PER_REQUEST):
        chunk.append(source if isinstance(source, bytes) else Path(source).read_bytes())
        if sum(map(len, chunk)) >= BYTES_PER_REQUEST:
            break
    return chunk


def _pack(folder: Path, archive: IO[bytes]) -> None:
    """Uncompressed, since images already are. Hidden files never leave the machine."""

    def visible(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if Path(member.name).name.startswith(".") else member

    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(folder, arcname=".", filter=visible)
    archive.seek(0)

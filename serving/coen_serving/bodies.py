"""Reading request bodies, within their limits."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import IO

from fastapi import Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from coen.errors import InvalidInputError, TooLargeError
from coen.files import MAX_IMAGE_BYTES, MAX_TASK_BYTES
from coen_serving.answering import Read

MAX_FILES = 10_000


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in _limited(request, limit)])


@asynccontextmanager
async def images(request: Request) -> AsyncIterator[list[Read]]:
    """A reader for the raw body, or for each `files` part of a multipart one."""
    if not is_multipart(request):
        body = await read(request, MAX_IMAGE_BYTES)
        yield [lambda: body]
        return
    stream = _limited(request, MAX_IMAGE_BYTES)
    try:
        form = await MultiPartParser(request.headers, stream, max_files=MAX_FILES).parse()
    except (MultiPartException, FormParserError) as error:
        raise InvalidInputError(f"The multipart body cannot be read: {error}") from None
    try:
        misnamed = [
            n for n, part in form.multi_items() if n != "files" and not isinstance(part, str)
        ]
        if misnamed or "files" not in form:
            raise InvalidInputError(
                "Send each image in a part named `files`, as in `curl -F files=@photo.jpg`."
            )
        yield [partial(_read_part, part) for part in form.getlist("files")]
    finally:
        await form.close()


@asynccontextmanager
async def archive(request: Request) -> AsyncIterator[IO[bytes]]:
    """The raw body in a nameless file, which no crash can leave behind."""
    if is_multipart(request):
        raise InvalidInputError(
            "Send the archive as the raw body, as in `curl --data-binary @task.zip`."
        )
    with tempfile.TemporaryFile() as spool:
        async for chunk in _limited(request, MAX_TASK_BYTES):
            await asyncio.to_thread(spool.write, chunk)
        spool.seek(0)
        yield spool


def _read_part(part: UploadFile | str) -> bytes:
    if isinstance(part, str):
        raise InvalidInputError("This part is text. Attach a file, as in `-F files=@photo.jpg`.")
    return part.file.read()


async def _limited(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    too_large = TooLargeError(f"The request is over {limit:,} bytes. Send less at a time.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit:
            raise too_large
        yield chunk

"""Reading request bodies by their content, whatever the Content-Type says."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import IO

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from coen.errors import InvalidInputError
from coen_serving.inference.batcher import Read

MAX_FILES = 10_000


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def parse[Body: BaseModel](data: bytes, kind: type[Body]) -> Body:
    try:
        return kind.model_validate_json(data or b"{}")
    except ValidationError as error:
        problems = [{**problem, "loc": ("body", *problem["loc"])} for problem in error.errors()]
        raise RequestValidationError(problems) from None


@asynccontextmanager
async def images(request: Request) -> AsyncIterator[list[Read]]:
    """Yields a reader for the raw body, or for each file of a multipart one."""
    if not is_multipart(request):
        body = await request.body()
        yield [lambda: body]
        return
    async with _files(request) as parts:
        yield [partial(_read_part, part) for part in parts]


@asynccontextmanager
async def upload(request: Request) -> AsyncIterator[IO[bytes]]:
    """Yields the raw body, or a multipart one's only file, spooled to an unnamed file."""
    if is_multipart(request):
        async with _files(request) as (part, *others):
            if others or isinstance(part, str):
                raise InvalidInputError("Send one file, as in `curl -F files=@task.zip`.")
            yield part.file
        return
    with tempfile.TemporaryFile() as spool:
        async for chunk in request.stream():
            await asyncio.to_thread(spool.write, chunk)
        spool.seek(0)
        yield spool


@asynccontextmanager
async def _files(request: Request) -> AsyncIterator[list[UploadFile | str]]:
    """Yields, in the order sent, the parts that are files or are named `files`."""
    try:
        form = await MultiPartParser(request.headers, request.stream(), max_files=MAX_FILES).parse()
    except (MultiPartException, FormParserError) as error:
        raise InvalidInputError(f"The multipart body cannot be read: {error}") from None
    try:
        parts = [x for name, x in form.multi_items() if name == "files" or not isinstance(x, str)]
        if not parts:
            raise InvalidInputError("No file is attached. Add one, as in `-F files=@photo.jpg`.")
        if fields := [
            x for x, part in form.multi_items() if x != "files" and isinstance(part, str)
        ]:
            raise InvalidInputError(
                f"The form has the field {fields[0][:80]!r}. Options go in the URL, after `?`."
            )
        yield parts
    finally:
        await form.close()


def _read_part(part: UploadFile | str) -> bytes:
    if isinstance(part, str):
        raise InvalidInputError("This part is text. Attach a file, as in `-F files=@photo.jpg`.")
    return part.file.read()

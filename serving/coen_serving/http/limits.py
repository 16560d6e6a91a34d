"""Caps on the size and time of request bodies. Serve has none, so they must come before it."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coen.data.limits import MAX_IMAGE_BYTES

MAX_UPLOAD_BYTES = 2**30
MAX_JSON_BYTES = 16 * 2**20
MAX_SMALL_BYTES = 2**16
STALL_SECONDS = 20.0
MIN_BYTES_A_SECOND = 1000
"""A slower body uses up the time that it may stall for."""
_READ_AHEAD_BYTES = 2**20
_GONE: Message = {"type": "http.disconnect"}


@dataclass
class _RouteLimit:
    """Routes whose bodies share an allowance, so that uploads cannot crowd out answers."""

    routes: str
    each: int
    free: int
    advice: str = "Send less at a time."

    def refusal(self, size: int, more: int) -> JSONResponse | None:
        if size > self.each:
            error = f"The request is over {self.each:,} bytes. {self.advice}"
            return JSONResponse({"error": error}, 413)
        if more > self.free:
            error = "The server is receiving too much at once. Try again shortly."
            return JSONResponse({"error": error}, 429, {"Retry-After": "2"})
        return None


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        in_parts = "Send it in parts, as `coen learn` does."
        self._limits = [
            _RouteLimit(
                "classify|infer|corrections|thumbnail", MAX_IMAGE_BYTES, 2 * MAX_IMAGE_BYTES
            ),
            _RouteLimit(
                r"tasks|imports|test-set|parts/\w+", MAX_UPLOAD_BYTES, MAX_UPLOAD_BYTES, in_parts
            ),
            _RouteLimit("edits|review", MAX_JSON_BYTES, 4 * MAX_JSON_BYTES),
            _RouteLimit("(?s).*", MAX_SMALL_BYTES, 1024 * MAX_SMALL_BYTES),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = re.sub(r"^/v[12]/models/[^/]+/(versions/\d+/)?", "", scope["path"])
        limit = next(limit for limit in self._limits if re.fullmatch(limit.routes, route))
        declared = int(Headers(scope=scope).get("content-length", 0))
        if refusal := limit.refusal(declared, declared):
            return await refusal(scope, receive, send)
        body, answering = _Body(receive, limit), False

        async def checked() -> Message:
            was_refused, message = body.refusal, await body.next()
            if body.refusal and not (was_refused or answering):
                await body.refusal(scope, receive, send)
            return message

        async def unless_refused(message: Message) -> None:
            nonlocal answering
            if answering := answering or not body.refusal:
                await send(message)

        async def replayed() -> Message:
            return start.pop() if start else await checked()

        try:
            # A client that stalls early then takes none of a replica's places.
            data, message = bytearray(), dict[str, Any](more_body=True)
            while message.get("more_body") and len(data) < _READ_AHEAD_BYTES:
                message = dict(await checked())
                data += message.get("body", b"")
            if message["type"] == "http.disconnect":
                return None
            start = [{**message, "body": bytes(data)}]
            return await self._app(scope, replayed, unless_refused)
        finally:
            limit.free += body.taken


class _Body:
    """One request's body. Once it is refused, the client seems to have gone."""

    def __init__(self, receive: Receive, limit: _RouteLimit) -> None:
        self._receive, self._limit = receive, limit
        self._patience: float | None = STALL_SECONDS
        """None once it is whole."""
        self.taken = 0
        self.refusal: JSONResponse | None = None

    async def next(self) -> Message:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                message = _GONE if self.refusal else await self._receive()
        except TimeoutError:
            error = "The request's body stalled. Send it again."
            self.refusal = JSONResponse({"error": error}, 408, {"Connection": "close"})
            return _GONE
        size = len(message.get("body", b""))
        if refusal := self._limit.refusal(self.taken + size, size):
            self.refusal = refusal
            return _GONE
        self.taken, self._limit.free = self.taken + size, self._limit.free - size
        if self._patience is not None and message.get("more_body"):
            earned = size / MIN_BYTES_A_SECOND - (time.monotonic() - started)
            self._patience = min(self._patience + earned, STALL_SECONDS)
        else:
            self._patience = None
        return message

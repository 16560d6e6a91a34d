"""Caps on request bodies. Serve queues a body without bound, so they must come before it."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coen.data.limits import MAX_IMAGE_BYTES

MAX_UPLOAD_BYTES = 2**30
MAX_JSON_BYTES = 16 * 2**20
MAX_SMALL_BYTES = 2**16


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
            _RouteLimit("classify|infer|corrections", MAX_IMAGE_BYTES, 2 * MAX_IMAGE_BYTES),
            _RouteLimit(
                r"tasks|imports|test-set|parts/\w+", MAX_UPLOAD_BYTES, MAX_UPLOAD_BYTES, in_parts
            ),
            _RouteLimit("edits", MAX_JSON_BYTES, 4 * MAX_JSON_BYTES),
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
        taken, answering = 0, False

        async def counted() -> Message:
            nonlocal taken, refusal
            if not refusal:
                message = await receive()
                size = len(message.get("body", b""))
                if not (refusal := limit.refusal(taken + size, size)):
                    taken, limit.free = taken + size, limit.free - size
                    return message
                if not answering:
                    await refusal(scope, receive, send)
            return {"type": "http.disconnect"}

        async def unless_refused(message: Message) -> None:
            nonlocal answering
            if answering := answering or not refusal:
                await send(message)

        try:
            return await self._app(scope, counted, unless_refused)
        finally:
            limit.free += taken

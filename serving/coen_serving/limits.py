"""Caps on request bodies. Serve queues a body without bound, so they must come before it."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coen.files import MAX_IMAGE_BYTES

MAX_UPLOAD_BYTES = 2**30
MAX_JSON_BYTES = 16 * 2**20
MAX_SMALL_BYTES = 2**16


@dataclass
class _Lane:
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


class Limits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        in_parts = "Send it in parts, as `coen learn` does."
        self._lanes = [
            _Lane("classify|infer|corrections", MAX_IMAGE_BYTES, 2 * MAX_IMAGE_BYTES),
            _Lane(r"tasks|imports|parts/\w+", MAX_UPLOAD_BYTES, MAX_UPLOAD_BYTES, in_parts),
            _Lane("edits", MAX_JSON_BYTES, 4 * MAX_JSON_BYTES),
            _Lane("(?s).*", MAX_SMALL_BYTES, 1024 * MAX_SMALL_BYTES),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = re.sub(r"^/v[12]/models/[^/]+/(versions/\d+/)?", "", scope["path"])
        lane = next(lane for lane in self._lanes if re.fullmatch(lane.routes, route))
        declared = int(Headers(scope=scope).get("content-length", 0))
        if refusal := lane.refusal(declared, declared):
            return await refusal(scope, receive, send)
        taken, answering = 0, False

        async def counted() -> Message:
            nonlocal taken, refusal
            if not refusal:
                message = await receive()
                size = len(message.get("body", b""))
                if not (refusal := lane.refusal(taken + size, size)):
                    taken, lane.free = taken + size, lane.free - size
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
            lane.free += taken

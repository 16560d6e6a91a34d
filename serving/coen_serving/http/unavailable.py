"""Saying 503 while the application is not there, where Serve's proxy would say 404."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class UnavailableMiddleware:
    """CoEn has every path, and its own 404 is JSON, so one in plain text is the proxy's."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def replacing(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start" and message["status"] == 404:
                kind = Headers(raw=list(message.get("headers", ()))).get("content-type", "")
                if is_replaced := kind.startswith("text/plain"):
                    error = {"error": "The server is starting or stopping. Try again shortly."}
                    await JSONResponse(error, 503, {"Retry-After": "2"})(scope, receive, send)
            if not is_replaced:
                await send(message)

        await self._app(scope, receive, replacing)

"""Who may talk to the server."""

import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from coen_serving import KEY_VARIABLE

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Asks for the key if there is one. If not, keeps out web pages open in a local browser."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app = app
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in _OPEN_PATHS
        refusal = self._refusal(Headers(scope=scope)) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        if self._key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(
                given.encode("latin-1"), self._key.encode()
            ):
                return None
            message = "The key is missing or wrong. Send it as `Authorization: Bearer <key>`."
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        host = headers.get("host", "localhost")
        own_origin = f"http://{host}"
        is_local = is_loopback(host) or is_loopback(host.rpartition(":")[0])
        if is_local and headers.get("origin", own_origin) == own_origin:
            return None
        message = (
            "This server answers only requests to localhost, and none from other sites' pages. "
            f"To serve more widely, start it with {KEY_VARIABLE} set."
        )
        return JSONResponse({"error": message}, 403)

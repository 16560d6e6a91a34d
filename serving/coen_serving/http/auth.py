"""Who may do what. It runs in Serve's proxy, before a body is read, and again in the replica."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from coen_client import wire
from coen_serving.http.keys import Key, Keyring

_OPEN = re.compile(
    r"/(|health|docs|openapi\.json|v2|v2/health/\w+|-/healthz|-/routes|(console|docs/static)/.*)"
)
_OF_A_MODEL = re.compile(r"/v[12]/models/([^/]+)(.*)", re.DOTALL)
_FOR_CLASSIFYING = re.compile(
    r"POST /v1/models/[^/]+/(classify|thumbnail)|GET /v1/models(/[^/]+/versions)?"
    r"|GET /(metrics|v1/key)|\w+ /v2/.*"
)
_FOR_PROPOSING = re.compile(
    r"POST /v1/models/[^/]+/review|GET /v1/models/[^/]+/(review(/[^/]+/image)?|tasks(/[^/]+)?)"
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AuthMiddleware:
    """Asks for a key if the store has keys. If not, lets in only this machine's own programs."""

    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and not _OPEN.fullmatch(scope["path"]):
            refusal = self._check_key(scope) if self._keyring.is_required else _check_local(scope)
        await (refusal or self._app)(scope, receive, send)

    def _check_key(self, scope: Scope) -> JSONResponse | None:
        if not self._keyring.was_read:
            return _keys_unread()
        scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
        key = self._keyring.find(secret.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            message = (
                "The key is missing or wrong. Send it as `Authorization: Bearer <key>`. "
                "Commands take it from COEN_API_KEY."
            )
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        if lack := _missing_right(key, scope["method"], scope["path"]):
            return JSONResponse({"error": f"The key {key.name!r} {lack}. Use another key."}, 403)
        if self._keyring.is_outdated and not _is_classifying(scope["method"], scope["path"]):
            return _keys_unread()
        scope["coen.key"] = key.model_dump()
        return None


def _keys_unread() -> JSONResponse:
    message = "The server cannot read its keys from the store just now. Try again shortly."
    return JSONResponse({"error": message}, 503, {"Retry-After": "2"})


def key_of(scope: Scope) -> Key | None:
    """Returns the key that let a request in."""
    return Key(**scope["coen.key"]) if "coen.key" in scope else None


def rights_of(scope: Scope) -> wire.Rights:
    key = key_of(scope)
    return wire.Rights(**dict(key)) if key else wire.Rights(name=None, right="change", models=None)


def _is_classifying(method: str, path: str) -> bool:
    return _FOR_CLASSIFYING.fullmatch(f"{method} {path}") is not None


def _missing_right(key: Key, method: str, path: str) -> str | None:
    if key.right != "change" and not _is_classifying(method, path):
        if key.right == "classify":
            return "may only classify"
        if not _FOR_PROPOSING.fullmatch(f"{method} {path}"):
            return "may only classify, and propose labels for the review queue"
    if model := _OF_A_MODEL.fullmatch(path):
        return None if key.opens(model[1]) else "is not for this model"
    return (
        None
        if key.models is None or path in ("/v1/models", "/v1/key")
        else "is for some models only"
    )


def _check_local(scope: Scope) -> JSONResponse | None:
    """Refuses remote peers, cross-site requests by their Origin, and DNS rebinding by its Host."""
    headers = Headers(scope=scope)
    host, (peer, _) = headers.get("host", "localhost"), scope.get("client") or ("", 0)
    to_localhost = is_loopback(host) or is_loopback(host.rpartition(":")[0])
    if is_loopback(peer) and to_localhost and headers.get("origin") in (None, f"http://{host}"):
        return None
    message = (
        "This server answers only requests from and to localhost, and none from other sites' "
        "pages. To serve more widely, give it keys: `coen keys add NAME`."
    )
    return JSONResponse({"error": message}, 403)

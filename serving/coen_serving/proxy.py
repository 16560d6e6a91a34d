"""The checks that run in Serve's proxy. Nothing here may import torch."""

import os
import socket

from starlette.middleware import Middleware

from coen.store import open_storage
from coen_serving import STORE_VARIABLE
from coen_serving.http.auth import AuthMiddleware
from coen_serving.http.keys import Keyring
from coen_serving.http.limits import BodyLimitMiddleware
from coen_serving.http.unavailable import UnavailableMiddleware

HOME_VARIABLE = "COEN_HOME"
"""The user's own home, where a local server has given Ray another."""


def environment(store: str) -> dict[str, str]:
    """Returns the environment variables that make a proxy call `middleware`."""
    callback = f"{__name__}.{middleware.__name__}"
    return {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": callback, STORE_VARIABLE: store}


def middleware() -> list[Middleware]:
    """Returns the proxy's middleware. Serve puts the last one outermost."""
    if home := os.environ.get(HOME_VARIABLE):
        os.environ["HOME"] = home  # It holds the credentials for S3, such as SSO's.
        _listen_alone()
    keyring = Keyring(open_storage(os.environ[STORE_VARIABLE]))
    return [
        Middleware(UnavailableMiddleware),
        Middleware(BodyLimitMiddleware),
        Middleware(AuthMiddleware, keyring),
    ]


def _listen_alone() -> None:
    """Serve sets both of SO_REUSEPORT and SO_REUSEADDR, or neither.

    With the first, a second server could share the port and get half of the requests. Without the
    second, a restart has to wait a minute for the port.
    """
    from ray.serve._private import http_util

    def reuse_address(sock: socket.socket) -> bool:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return True

    http_util.set_socket_reuse_port = reuse_address

"""The checks that run in Serve's proxy. Nothing here may import torch."""

import os

from starlette.middleware import Middleware

from coen.store import open_storage
from coen_serving import STORE_VARIABLE
from coen_serving.http.auth import AuthMiddleware
from coen_serving.http.keys import Keyring
from coen_serving.http.limits import BodyLimitMiddleware


def environment(store: str) -> dict[str, str]:
    """Returns the environment variables that make a proxy call `middleware`."""
    callback = f"{__name__}.{middleware.__name__}"
    return {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": callback, STORE_VARIABLE: store}


def middleware() -> list[Middleware]:
    """Returns the proxy's middleware. Serve puts the last one outermost."""
    keyring = Keyring(open_storage(os.environ[STORE_VARIABLE]))
    return [Middleware(BodyLimitMiddleware), Middleware(AuthMiddleware, keyring)]

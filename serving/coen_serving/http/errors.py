"""Every failure as `{"error": ...}`, with a fitting status."""

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from coen.errors import (
    BusyError,
    CoenError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
    is_disk_full,
)

_STATUSES = (
    (TooLargeError, 413),
    (InvalidInputError, 400),
    (NotFoundError, 404),
    (ConflictError, 409),
    (BusyError, 429),
    (UnavailableError, 503),
    (CoenError, 500),
)

logger = logging.getLogger("ray.serve")


def install(app: FastAPI) -> None:
    for kind in (
        CoenError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        OSError,
        Exception,
    ):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        hint = " See /docs for the routes." if error.status_code in (404, 405) else ""
        message = f"{error.detail.rstrip('.')}.{hint}"
        return JSONResponse({"error": message}, error.status_code, error.headers)
    status, message = _describe(error)
    if status in (429, 503):
        return JSONResponse({"error": message}, status, {"Retry-After": "2"})
    if status >= 500:
        logger.error("%s %r failed.", request.method, request.url.path, exc_info=error)
    return JSONResponse({"error": message}, status)


def _describe(error: Exception) -> tuple[int, str]:
    if isinstance(error, CoenError):
        return next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    if isinstance(error, RequestValidationError):
        problems = (f"{' '.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        return 400, " ".join(problems).encode(errors="replace").decode()[:1000]
    if isinstance(error, ClientDisconnect):
        return 400, "The upload was cut short. Send it again."
    if is_disk_full(error):
        return 507, "The server's disk is full. Free some room and try again."
    return 500, f"The server failed ({type(error).__name__}). Its log has the details."

"""The web console's files."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

_FILES = {path.name: path for path in (Path(__file__).parents[2] / "console").iterdir()}
_HEADERS = {
    # It loads nothing from elsewhere, and no other site may frame it to steal a click.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def console() -> FileResponse:
    return await console_file("index.html")


@router.get("/console/{name}")
async def console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_HEADERS)

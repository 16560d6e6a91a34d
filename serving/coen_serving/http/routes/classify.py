"""Classifying images."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from coen.data.images import as_png, decode
from coen.defaults import DEFAULT_TOP_K
from coen.errors import InvalidInputError
from coen_client import wire
from coen_schema.answer import MAX_NEIGHBOURS
from coen_serving.http import bodies
from coen_serving.http.auth import rights_of
from coen_serving.http.routes.common import BINARY, KEYED, ModelName, ServiceDep, VersionQuery, body
from coen_serving.inference.classification import Options

router = APIRouter(tags=["classify"], dependencies=KEYED)

THUMBNAIL_SIZE = 160
_NEIGHBOURS = "Also give this many of the taught images that each is most like."
_CONTINUED = "`version` answered the first part of this call, so a split counts this part too."
_FILES = {"type": "object", "properties": {"files": {"type": "array", "items": BINARY}}}


@router.post(
    "/v1/models/{model}/classify",
    openapi_extra=body({"multipart/form-data": _FILES, "application/octet-stream": BINARY}),
)
async def classify(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    top_k: Annotated[int, Query(ge=1)] = DEFAULT_TOP_K,
    version: VersionQuery = None,
    labels: Annotated[list[str] | None, Query(description="Only these can be the answer.")] = None,
    neighbours: Annotated[int, Query(ge=0, le=MAX_NEIGHBOURS, description=_NEIGHBOURS)] = 0,
    review: Annotated[bool, Query(description="False keeps them out of the review queue.")] = True,
    continued: Annotated[bool, Query(description=_CONTINUED)] = False,
) -> wire.Classification:
    """Classifies one image sent as the raw body, or any number sent as `files` parts."""
    if neighbours and rights_of(request.scope).right != "change":
        raise HTTPException(403, "`neighbours` names taught images, so it needs a `change` key")
    options = Options(top_k, version, labels, neighbours, review, continued)
    async with bodies.images(request) as images:
        answer = await service.classify(model, images, options)
    if not bodies.is_multipart(request) and isinstance(answer.results[0], wire.Error):
        raise InvalidInputError(answer.results[0].error)
    return answer


@router.post(
    "/v1/models/{model}/thumbnail",
    openapi_extra=body({"application/octet-stream": BINARY}),
    response_class=Response,
    responses={200: {"content": {"image/png": {"schema": BINARY}}}},
)
async def thumbnail(service: ServiceDep, request: Request, model: ModelName) -> Response:
    """A small PNG of an image in any format that is read, for a browser that cannot show it."""
    file = await request.body()
    with service.batcher.admission(0):
        png = await service.batcher.prepare(lambda: as_png(decode(file, THUMBNAIL_SIZE)))
    return Response(png, media_type="image/png")

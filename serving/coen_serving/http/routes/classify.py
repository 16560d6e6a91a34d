"""Classifying images."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from coen.defaults import DEFAULT_TOP_K
from coen.errors import InvalidInputError
from coen_client import wire
from coen_serving.http import bodies
from coen_serving.http.routes.common import BINARY, KEYED, ModelName, ServiceDep, VersionQuery, body

router = APIRouter(tags=["classify"], dependencies=KEYED)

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
) -> wire.Classification:
    """Classifies one image sent as the raw body, or any number sent as `files` parts."""
    async with bodies.images(request) as images:
        answer = await service.classify(model, images, top_k, version, labels)
    if not bodies.is_multipart(request) and isinstance(answer.results[0], wire.Error):
        raise InvalidInputError(answer.results[0].error)
    return answer

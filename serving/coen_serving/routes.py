"""The HTTP API."""

import asyncio
from importlib.metadata import version as package_version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from coen.defaults import DEFAULT_TOP_K
from coen.errors import InvalidInputError
from coen_client import wire
from coen_serving import bodies, http_errors
from coen_serving.guard import Guard
from coen_serving.service import Service

router = APIRouter(responses={"4XX": {"model": wire.Error}, "5XX": {"model": wire.Error}})


def build_app(service: Service, key: str | None) -> FastAPI:
    app = FastAPI(
        title="CoEn",
        summary="An image classifier that learns new classes while it serves.",
        version=package_version("coen"),
        redoc_url=None,
    )
    app.state.service = service
    app.include_router(router)
    app.add_middleware(Guard, key=key)
    http_errors.install(app)
    return app


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _body(content: dict[str, Any], required: bool = True) -> dict[str, Any]:
    """OpenAPI for a body that its route reads by content, whatever the Content-Type says."""
    schemas = {media_type: {"schema": schema} for media_type, schema in content.items()}
    return {"requestBody": {"required": required, "content": schemas}}


Serving = Annotated[Service, Depends(_service)]
ModelName = Annotated[str, Path(examples=["default"])]
_BINARY = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "properties": {"files": {"type": "array", "items": _BINARY}}}


@router.get("/health")
async def health(service: Serving) -> wire.Health:
    """Answers once the server can classify. Needs no key."""
    return service.health()


@router.get("/v1/models")
async def list_models(service: Serving) -> wire.Models:
    """The models that have a version."""
    return await asyncio.to_thread(service.models)


@router.post(
    "/v1/models/{model}/classify",
    openapi_extra=_body({"multipart/form-data": _FILES, "application/octet-stream": _BINARY}),
)
async def classify(
    service: Serving,
    request: Request,
    model: ModelName,
    top_k: Annotated[int, Query(ge=1)] = DEFAULT_TOP_K,
    version: Annotated[int | None, Query(ge=1, lt=2**31, description="Default: active.")] = None,
) -> wire.Classification:
    """Classifies one image sent as the raw body, or any number sent as `files` parts."""
    with service.admission():
        async with bodies.images(request) as images:
            answer = await service.classify(model, images, top_k, version)
    if not bodies.is_multipart(request) and isinstance(answer.results[0], wire.Error):
        raise InvalidInputError(answer.results[0].error)
    return answer


@router.post(
    "/v1/models/{model}/tasks",
    status_code=202,
    openapi_extra=_body({"application/octet-stream": _BINARY}),
)
async def submit_task(
    service: Serving, request: Request, model: ModelName, recipe: str | None = None
) -> wire.Task:
    """Queues a zip or tar of `<label>/<image>`. The first task creates the model."""
    return await service.submit(model, recipe or None, bodies.archive(request))


@router.get("/v1/models/{model}/tasks/{id}")
async def get_task(service: Serving, model: ModelName, id: str) -> wire.Task:
    """A task's progress and, once it has succeeded, its version and report."""
    return await asyncio.to_thread(service.task, model, id)


@router.delete("/v1/models/{model}/tasks/{id}")
async def cancel_task(service: Serving, model: ModelName, id: str) -> wire.Task:
    """Cancels a queued or running task, and deletes its images."""
    return await service.cancel(model, id)


@router.get("/v1/models/{model}/versions")
async def list_versions(service: Serving, model: ModelName) -> wire.Versions:
    """Every kept version, oldest first."""
    return await asyncio.to_thread(service.versions, model)


@router.post(
    "/v1/models/{model}/rollback",
    openapi_extra=_body({"application/json": wire.Rollback.model_json_schema()}, required=False),
)
async def rollback(service: Serving, request: Request, model: ModelName) -> wire.Active:
    """Activates any kept version. No request that starts after the answer gets the old one."""
    try:
        target = wire.Rollback.model_validate_json(await bodies.read(request, 1024) or b"{}")
    except ValidationError as error:
        problems = [{**problem, "loc": ("body", *problem["loc"])} for problem in error.errors()]
        raise RequestValidationError(problems) from None
    return await asyncio.to_thread(service.rollback, model, target.version)

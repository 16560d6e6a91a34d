"""The parameters and body descriptions that routes share."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from coen.model import Model
from coen_serving.http.auth import key_of
from coen_serving.http.service import Service

BINARY = {"type": "string", "format": "binary"}
KEYED = [Depends(HTTPBearer(auto_error=False))]
"""Only describes the key in OpenAPI. `AuthMiddleware` checks it."""


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _actor(request: Request) -> str | None:
    return key.name if (key := key_of(request.scope)) else None


ServiceDep = Annotated[Service, Depends(_service)]
Actor = Annotated[str | None, Depends(_actor)]
ModelName = Annotated[str, Path(examples=["default"])]
VersionPath = Annotated[int, Path(ge=1, lt=2**31)]
VersionQuery = Annotated[int | None, Query(ge=1, lt=2**31, description="Default: the active one.")]


async def _model(service: ServiceDep, model: ModelName, actor: Actor) -> Model:
    return service.workspace.model(model, actor)


ModelDep = Annotated[Model, Depends(_model)]


def body(content: dict[str, Any], required: bool = True) -> dict[str, Any]:
    """OpenAPI for a body that its route reads itself."""
    schemas = {media_type: {"schema": schema} for media_type, schema in content.items()}
    return {"requestBody": {"required": required, "content": schemas}}


def json_body(kind: type[BaseModel], required: bool = True) -> dict[str, Any]:
    return body({"application/json": kind.model_json_schema()}, required)

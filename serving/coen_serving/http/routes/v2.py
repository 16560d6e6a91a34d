"""The Open Inference Protocol (KServe v2) over REST."""

from functools import partial
from importlib.metadata import version as package_version
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import JSONResponse

from coen.errors import DamagedStoreError, InvalidInputError, NotFoundError, UnavailableError
from coen_client import wire
from coen_serving.http import bodies, kserve
from coen_serving.http.routes.common import (
    KEYED,
    ModelDep,
    ModelName,
    ServiceDep,
    VersionPath,
    body,
)
from coen_serving.inference.classification import Options

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
_model = APIRouter(dependencies=KEYED)


async def _version(request: Request) -> int | None:
    named = request.path_params.get("version")
    if named is not None and not (named.isdecimal() and len(named) < 10):
        raise NotFoundError("There is no such version. Versions are numbered 1, 2, 3 and so on.")
    return None if named is None else int(named)


async def _describes_version(version: VersionPath) -> None:
    """Puts the path's version into OpenAPI."""


Version = Annotated[int | None, Depends(_version)]


@router.get("")
async def server_metadata() -> dict[str, object]:
    return {
        "name": "coen",
        "version": package_version("coen"),
        "extensions": ["binary_tensor_data"],
    }


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
async def server_ready(service: ServiceDep) -> JSONResponse:
    """200 if every model that has an active version can answer, and else 400."""
    is_ready = service.answerer.versions.is_ready and service.keyring.was_read
    return _readiness(None if is_ready else "A model cannot answer. See /health.")


def _readiness(problem: str | None, **more: str) -> JSONResponse:
    """The protocol says false with a 4xx."""
    if problem:
        return JSONResponse({**more, "ready": False, "error": problem}, 400)
    return JSONResponse({**more, "ready": True})


@_model.get("")
def model_metadata(opened: ModelDep, version: Version) -> dict[str, object]:
    opened.store.tag(version)
    return {
        "name": opened.store.model,
        "versions": [str(x.version) for x in opened.store.registrations() if not x.removed],
        "platform": "coen",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": n, "datatype": t, "shape": [-1]} for n, t in kserve.OUTPUTS.items()],
    }


@_model.get("/ready")
async def model_ready(service: ServiceDep, model: ModelName, version: Version) -> JSONResponse:
    try:
        await service.answerer.versions.resolve(model, version)
    except (DamagedStoreError, UnavailableError, OSError) as error:
        return _readiness(str(error), name=model)
    return _readiness(None, name=model)


@_model.post("/infer", openapi_extra=body({"application/json": kserve.REQUEST_SCHEMA}))
async def infer(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    version: Version,
    inference_header_content_length: Annotated[int | None, Header(ge=1)] = None,
) -> Response:
    """One BYTES input of encoded images: in base64, or with Triton's binary extension."""
    if request.headers.get("content-encoding", "identity") != "identity":
        raise InvalidInputError("Send the request uncompressed. Images are compressed already.")
    data = await request.body()
    split = inference_header_content_length or len(data)
    asked = bodies.parse(data[:split], kserve.InferenceRequest)
    images = [partial(bytes, image) for image in asked.images(memoryview(data)[split:])]
    answer = await service.classify(model, images, Options(version=version))
    for number, result in enumerate(answer.results):
        if isinstance(result, wire.Error):
            raise InvalidInputError(f"Image {number}: {result.error}")
    header, binary = asked.reply(model, answer)
    if not binary:
        return Response(header, media_type="application/json")
    lengths = {"Inference-Header-Content-Length": str(len(header))}
    return Response(header + binary, headers=lengths, media_type="application/octet-stream")


router.include_router(_model, prefix="/models/{model}")
router.include_router(
    _model, prefix="/models/{model}/versions/{version}", dependencies=[Depends(_describes_version)]
)

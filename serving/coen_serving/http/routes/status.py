"""How the server is doing."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from coen.errors import UnavailableError
from coen_client import wire
from coen_serving.http.auth import rights_of
from coen_serving.http.routes.common import KEYED, ServiceDep
from coen_serving.telemetry.metrics import exposition, store_metrics

router = APIRouter(tags=["status"])

_STORE_SECONDS = 4


@router.get("/health")
async def health(service: ServiceDep) -> wire.Health:
    """Answers once the server can classify. Needs no key."""
    backbone, problem = service.workspace.backbone, service.problem
    return wire.Health(
        status="degraded" if problem else "ok",
        problem=problem,
        device=str(backbone.device),
        engine=backbone.engine,
        backbone=backbone.record.name,
    )


@router.get("/v1/key", dependencies=KEYED)
async def rights(request: Request) -> wire.Rights:
    """The request's key, and what it may do."""
    return rights_of(request.scope)


@router.get("/metrics", dependencies=KEYED, response_class=PlainTextResponse)
async def metrics(service: ServiceDep) -> Response:
    """For Prometheus. Any replica answers for all of them."""
    workspace, families = service.workspace, await service.all_metrics()
    with suppress(UnavailableError, OSError):  # `coen_degraded` says so.
        reading = run_in_threadpool(store_metrics, workspace.storage, workspace.queue)
        families += await asyncio.wait_for(asyncio.shield(reading), _STORE_SECONDS)
    return Response(exposition(families), media_type=CONTENT_TYPE_PLAIN_0_0_4)

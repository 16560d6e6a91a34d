"""Canaries and shadows."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from coen_schema.traffic import Traffic, TrafficChange
from coen_serving.http import bodies
from coen_serving.http.routes.common import KEYED, ModelDep, ServiceDep, json_body

router = APIRouter(prefix="/v1/models/{model}/traffic", tags=["traffic"], dependencies=KEYED)


@router.get("")
async def get_traffic(service: ServiceDep, opened: ModelDep) -> Traffic:
    """The split, with the counts of all replicas and the two versions' agreement."""
    await service.save_records(opened.store.model)
    return await run_in_threadpool(opened.traffic)


@router.put("", openapi_extra=json_body(TrafficChange))
async def set_traffic(opened: ModelDep, request: Request) -> Traffic:
    """Gives a version a share of the requests that name none, or a copy of them all."""
    change = bodies.parse(await request.body(), TrafficChange)
    return await run_in_threadpool(opened.set_traffic, **dict(change))


@router.delete("")
async def end_traffic(service: ServiceDep, opened: ModelDep) -> Traffic:
    """Ends the split, and gives its last counts. No request that starts afterwards is split."""
    await service.save_records(opened.store.model)
    return await run_in_threadpool(opened.end_traffic)

"""The review queue."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from coen.errors import NotFoundError
from coen.jobs.spec import JobSpec
from coen_client import wire
from coen_schema.review import Review, ReviewItems
from coen_serving.http import bodies
from coen_serving.http.auth import rights_of
from coen_serving.http.routes.common import BINARY, KEYED, ModelDep, ServiceDep, json_body
from coen_serving.http.routes.tasks import Activate, described

router = APIRouter(prefix="/v1/models/{model}/review", tags=["review"], dependencies=KEYED)


@router.get("")
async def list_queue(service: ServiceDep, opened: ModelDep) -> ReviewItems:
    """The images that are most worth labelling. It is empty until `review_queue` is set."""
    await service.save_records(opened.store.model)
    return await run_in_threadpool(opened.review_queue)


@router.get(
    "/{id}/image",
    response_class=Response,
    responses={200: {"content": {"image/png": {"schema": BINARY}}}},
)
async def get_image(
    service: ServiceDep, opened: ModelDep, id: Annotated[str, Path(max_length=64)]
) -> Response:
    """The kept picture. For half an hour it then gives way to no other."""
    try:
        png = await run_in_threadpool(opened.review_image, id)
    except NotFoundError:  # An image that was only just classified still waits in its replica.
        await service.save_records(opened.store.model)
        png = await run_in_threadpool(opened.review_image, id)
    return Response(png, 200, {"Cache-Control": "no-store"}, "image/png")


@router.post("", status_code=202, openapi_extra=json_body(Review))
async def submit_review(
    service: ServiceDep, opened: ModelDep, request: Request, activate: Activate = True
) -> wire.Task:
    """Queues one task for all the labels. That of a key which may only propose is held back."""
    review, model = bodies.parse(await request.body(), Review), opened.store.model
    activate &= rights_of(request.scope).right == "change"
    await service.save_records(model)
    spec = JobSpec(kind="review", review=review, activate=activate)
    return described(await service.submit(model, spec, None, opened.actor))

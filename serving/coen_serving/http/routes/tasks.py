"""Tasks: learning, correcting, editing and importing, and adding to the test set."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import JSONResponse

from coen.data.dataset import read_options
from coen.errors import DamagedStoreError, NotFoundError
from coen.jobs.spec import Edit, JobSpec
from coen_client import wire
from coen_schema.reading import DryRun, ReadOptions
from coen_schema.report import TEACHING, Report
from coen_serving.http import bodies
from coen_serving.http.auth import rights_of
from coen_serving.http.routes.common import (
    BINARY,
    KEYED,
    Actor,
    ModelName,
    ServiceDep,
    body,
    json_body,
)
from coen_serving.http.service import Service
from coen_serving.learning import intake
from coen_serving.tasks.queue import TaskRecord

router = APIRouter(prefix="/v1/models/{model}", tags=["tasks"], dependencies=KEYED)

Activate = Annotated[bool, Query(description="False saves the version without making it live.")]
InParts = Annotated[bool, Query(description="The body lists parts that were sent before.")]
_FILE = {"application/octet-stream": BINARY}
_FILE_OR_PARTS = body(_FILE | {"application/json": wire.Parts.model_json_schema()})
IsDryRun = Annotated[bool, Query(description="Only say how the upload would be read.")]
_DRY_RUN: dict[int | str, dict[str, Any]] = {200: {"model": DryRun, "description": "A dry run."}}


def _option(name: str) -> Any:
    return Query(None, description=ReadOptions.model_fields[name].description)


async def _reading(
    level: int | None = _option("level"),
    labels_file: str | None = _option("labels_file"),
    file_column: str | None = _option("file_column"),
    label_column: str | None = _option("label_column"),
    split_column: str | None = _option("split_column"),
    encoding: str | None = _option("encoding"),
) -> ReadOptions:
    return read_options(locals())


Reading = Annotated[ReadOptions, Depends(_reading)]


@router.post(
    "/tasks",
    status_code=202,
    response_model=wire.Task,
    responses=_DRY_RUN,
    openapi_extra=_FILE_OR_PARTS,
)
async def submit_task(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    actor: Actor,
    reading: Reading,
    recipe: str | None = None,
    replace: Annotated[bool, Query(description="Its labels lose their earlier images.")] = False,
    activate: Activate = True,
    in_parts: InParts = False,
    dry_run: IsDryRun = False,
) -> wire.Task | JSONResponse:
    """Queues a zip or tar of labelled images. The first task creates the model."""
    spec = JobSpec(recipe=recipe or None, replace=replace, activate=activate, reading=reading)
    if dry_run:
        return await _preview(service, request, model, spec, in_parts)
    return await _submit(service, request, model, spec, actor, in_parts)


@router.post("/corrections", status_code=202, openapi_extra=body(_FILE))
async def submit_correction(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    actor: Actor,
    label: str,
    name: Annotated[str | None, Query(max_length=1024)] = None,
    new_label: Annotated[bool, Query(description="A label spelt like another is meant.")] = False,
) -> wire.Task:
    """Queues one image, which from then on gets `label`."""
    spec = JobSpec(kind="correct", label=label, name=name, new_label=new_label)
    return await _submit(service, request, model, spec, actor, in_parts=False)


@router.post("/edits", status_code=202, openapi_extra=json_body(Edit))
async def submit_edit(
    service: ServiceDep, request: Request, model: ModelName, actor: Actor, activate: Activate = True
) -> wire.Task:
    """Queues changes to what was learnt. They need no images."""
    spec = JobSpec(kind="edit", edit=bodies.parse(await request.body(), Edit), activate=activate)
    await service.save_records(model)  # So that a drop finds all of the review queue.
    return described(await service.submit(model, spec, None, actor))


@router.post("/imports", status_code=202, openapi_extra=_FILE_OR_PARTS)
async def submit_import(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    actor: Actor,
    activate: Activate = True,
    in_parts: InParts = False,
) -> wire.Task:
    """Queues an exported version, to become this model's next."""
    spec = JobSpec(kind="import", activate=activate)
    return await _submit(service, request, model, spec, actor, in_parts)


@router.post(
    "/test-set",
    status_code=202,
    response_model=wire.Task,
    responses=_DRY_RUN,
    openapi_extra=_FILE_OR_PARTS,
)
async def submit_test_images(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    actor: Actor,
    reading: Reading,
    in_parts: InParts = False,
    dry_run: IsDryRun = False,
) -> wire.Task | JSONResponse:
    """Queues an archive like a task's for the test set. The store keeps its images' pixels."""
    spec = JobSpec(kind="test-set", reading=reading)
    if dry_run:
        return await _preview(service, request, model, spec, in_parts)
    return await _submit(service, request, model, spec, actor, in_parts)


@router.put("/parts/{sha256}", openapi_extra=body(_FILE))
async def put_part(
    service: ServiceDep,
    request: Request,
    model: ModelName,
    sha256: Annotated[str, Path(pattern=wire.SHA256)],
) -> wire.Parts:
    """Stores one slice of a large archive. It is deleted if no task names it within a day."""
    uploads = service.workspace.queue.uploads(model)
    async with bodies.upload(request) as part:
        await asyncio.wrap_future(service.uploading.submit(uploads.add_part, sha256, part))
    return wire.Parts(parts=[sha256])


@router.get("/parts")
def list_parts(service: ServiceDep, model: ModelName) -> wire.HeldParts:
    """The parts that the server holds, which an interrupted upload need not send again."""
    return wire.HeldParts(parts=service.workspace.queue.uploads(model).parts())


@router.get("/tasks")
def list_tasks(service: ServiceDep, model: ModelName) -> wire.Tasks:
    """The tasks, oldest first, without their reports."""
    return wire.Tasks(tasks=list(map(described, service.workspace.queue.tasks(model))))


@router.get("/tasks/{id}")
def get_task(service: ServiceDep, request: Request, model: ModelName, id: str) -> wire.Task:
    """A task's progress and, once it has succeeded, its version and report."""
    task, report = service.workspace.queue.get(model, id), None
    if task.version:
        with suppress(NotFoundError, DamagedStoreError):  # A purge takes the report with it.
            report = service.workspace.model(model).report(task.version)
    found = described(task, report)
    # A report names taught images.
    return (
        found
        if rights_of(request.scope).right == "change"
        else found.model_copy(update={"report": None})
    )


@router.delete("/tasks/{id}")
def cancel_task(service: ServiceDep, model: ModelName, id: str, actor: Actor) -> wire.Task:
    """Cancels a queued or running task, and deletes its images."""
    return described(service.workspace.queue.cancel(model, id, actor))


async def _submit(
    service: Service, request: Request, model: str, spec: JobSpec, actor: str | None, in_parts: bool
) -> wire.Task:
    async with _upload(request, in_parts) as upload:
        return described(await service.submit(model, spec, upload, actor))


async def _preview(
    service: Service, request: Request, model: str, spec: JobSpec, in_parts: bool
) -> JSONResponse:
    async with _upload(request, in_parts) as upload:
        reading = service.previewing.submit(intake.preview, service.workspace, model, spec, upload)
        return JSONResponse((await asyncio.wrap_future(reading)).model_dump())


@asynccontextmanager
async def _upload(request: Request, in_parts: bool) -> AsyncIterator[IO[bytes] | list[str]]:
    if in_parts:
        yield bodies.parse(await request.body(), wire.Parts).parts
        return
    async with bodies.upload(request) as upload:
        yield upload


def described(task: TaskRecord, report: Report | None = None) -> wire.Task:
    notice = None
    if report and not task.activated:
        why = report.held_back or "The active version changed while it was learning."
        notice = (
            f"Version {task.version} is saved but not live. {why} Try it with "
            f"`--version {task.version}`, and activate it with `coen rollback {task.version}`."
        )
        if report.kind in TEACHING:
            notice += f" `coen apply {task.version}` adds its images to the active version."
    more = {"kind": task.spec.kind, "accepted": task.accepted.time, "notice": notice}
    return wire.Task.model_validate({**dict(task), **more, "report": report})

"""Looking at models and their versions, moving between those, and removing them."""

import asyncio
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Annotated

from anyio import from_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from coen.errors import ConflictError
from coen.store.records import Manifest
from coen.store.versions import model_names
from coen_client import wire
from coen_schema.export import ExportFormat
from coen_schema.history import Diff, Event
from coen_serving.http import bodies
from coen_serving.http.auth import key_of
from coen_serving.http.routes.common import (
    BINARY,
    KEYED,
    ModelDep,
    ServiceDep,
    VersionPath,
    VersionQuery,
    json_body,
)

router = APIRouter(prefix="/v1/models", tags=["versions"], dependencies=KEYED)

DryRun = Annotated[bool, Query(description="Only list the versions that would be removed.")]
Number = Annotated[int, Query(ge=1, lt=2**31)]
_MEDIA_TYPES = {"coen": "application/zip", "onnx": "application/octet-stream"}


@router.get("")
def list_models(service: ServiceDep, request: Request) -> wire.Models:
    """The models that have a version, and that the key is for."""
    workspace, key = service.workspace, key_of(request.scope)
    names = (name for name in model_names(workspace.storage) if not key or key.opens(name))
    return wire.Models(models=[name for name in names if workspace.model(name).store.numbers()])


@router.get("/{model}/versions")
def list_versions(opened: ModelDep) -> wire.Versions:
    """Every kept version, oldest first."""
    opened.store.check_exists()
    active = opened.active  # The pointer first, so that the list holds the version it names.
    listed = [wire.Version.model_validate(_facts(manifest)) for manifest in opened.versions()]
    return wire.Versions(active=active, versions=listed)


@router.get("/{model}/versions/{version}")
def get_version(opened: ModelDep, version: VersionPath) -> wire.VersionDetail:
    """One version, with its report."""
    return wire.VersionDetail.model_validate(_facts(opened.store.version(version)))


@router.get(
    "/{model}/versions/{version}/export",
    response_class=Response,
    responses={200: {"content": {kind: {"schema": BINARY} for kind in _MEDIA_TYPES.values()}}},
)
async def export_version(
    service: ServiceDep, opened: ModelDep, version: VersionPath, format: ExportFormat = "coen"
) -> Response:
    """The version as one file: to import elsewhere, with embeddings and image names, or as ONNX."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    writing = partial(opened.export_version, file, version, format=format)
    await (
        asyncio.wrap_future(service.converting.submit(writing))
        if format == "onnx"
        else run_in_threadpool(writing)
    )
    headers = {
        "Content-Disposition": f'attachment; filename="{opened.store.model}-{version}.{format}"',
        "Content-Length": str(file.tell()),
    }
    return StreamingResponse(_chunks(file), 200, headers, _MEDIA_TYPES[format])


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**20), b"")


@router.get("/{model}/diff")
def diff(opened: ModelDep, a: Number, b: Number) -> Diff:
    """What changed from version `a` to version `b`."""
    return opened.diff(a, b)


@router.get("/{model}/images")
def list_images(
    opened: ModelDep,
    version: VersionQuery = None,
    label: str | None = None,
    task: Annotated[str | None, Query(description="A task's id, or its version.")] = None,
    name: Annotated[
        str | None, Query(max_length=1024, description="A name, or a pattern such as day3/*.")
    ] = None,
) -> wire.Images:
    """The images that a version holds embeddings of."""
    held = opened.images(label=label, task=task, name=name, version=version)
    return wire.Images.model_validate({"images": [example._asdict() for example in held]})


@router.get("/{model}/history")
def history(service: ServiceDep, opened: ModelDep) -> wire.History:
    """Every task, activation, rollback and removal, oldest first."""
    events = opened.history()
    for task in service.workspace.queue.tasks(opened.store.model):
        events.append(Event(**dict(task.accepted), action="submit", task=task.id))
        if task.ended and (action := {"failed": "fail", "cancelled": "cancel"}.get(task.state)):
            events.append(Event(**dict(task.ended), action=action, task=task.id))
    if not events:
        opened.store.check_exists()
    return wire.History(events=sorted(events, key=lambda event: event.time))


@router.post("/{model}/rollback", openapi_extra=json_body(wire.Rollback, required=False))
async def rollback(opened: ModelDep, request: Request) -> wire.Active:
    """Activates any kept version. No request that starts after the answer gets the old one."""
    target = bodies.parse(await request.body(), wire.Rollback)
    return wire.Active(active=await run_in_threadpool(opened.rollback, target.version))


@router.post("/{model}/purge")
def purge(opened: ModelDep, dry_run: DryRun = False) -> wire.Removed:
    """Removes for good the versions and test images that hold what the active one dropped."""
    return wire.Removed(versions=opened.purge(dry_run=dry_run))


@router.post("/{model}/prune", openapi_extra=json_body(wire.Prune))
async def prune(opened: ModelDep, request: Request, dry_run: DryRun = False) -> wire.Removed:
    """Removes for good the given versions, or all but the active one and the `keep` newest."""
    wish = bodies.parse(await request.body(), wire.Prune)
    removed = await run_in_threadpool(opened.prune, wish.versions, keep=wish.keep, dry_run=dry_run)
    return wire.Removed(versions=removed)


@router.delete("/{model}")
def delete_model(service: ServiceDep, opened: ModelDep) -> wire.Removed:
    """Removes the model for good, with its versions, kept images, tasks and history."""
    queue, name = service.workspace.queue, opened.store.model
    from_thread.run(service.save_records, name)  # Else a new model of this name could inherit some.
    kept = [x.version for x in opened.store.registrations() if not x.removed]
    if not queue.tasks(name) and not queue.uploads(name).parts():
        opened.store.check_exists()
    with queue.lock():
        if waiting := queue.unfinished(name):
            raise ConflictError(f"The task {waiting[0].id} has not ended. Cancel it, or wait.")
        opened.delete()
    service.answerer.versions.last.pop(name, None)
    return wire.Removed(versions=kept)


def _facts(manifest: Manifest) -> dict[str, object]:
    report = manifest.report
    return dict(
        manifest,
        kind=report.kind,
        accuracy=report.assessment.accuracy,
        images=sum(label.images for label in report.assessment.labels),
        held_back=report.held_back,
        backbone=manifest.backbone.name,
        preprocessing=manifest.backbone.preprocessing,
    )

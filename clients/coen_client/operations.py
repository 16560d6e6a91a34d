"""Each call of the clients. Both offer these as methods, less `model`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from coen_client import packing, wire
from coen_client.packing import Source
from coen_client.steps import ClientError, Operation, Pause, Request, call, fetch
from coen_schema.export import format_of
from coen_schema.history import Diff, Event
from coen_schema.owner import ModelSettings, TestSetSummary
from coen_schema.reading import DryRun, ReadArguments, ReadOptions, first_problem
from coen_schema.report import TestScore
from coen_schema.review import ReviewItems
from coen_schema.traffic import Traffic

IMAGES_PER_REQUEST = 64
BYTES_PER_REQUEST = 32 * 2**20
POLL_SECONDS = 0.25
SLOW_SECONDS = 3600

ImageSource = str | PathLike[str] | bytes
OnProgress = Callable[[wire.Task], None]


def health(model: str) -> Operation[wire.Health]:
    return _get("/health", wire.Health)


def rights(model: str) -> Operation[wire.Rights]:
    return _get("/v1/key", wire.Rights)


def models(model: str) -> Operation[list[str]]:
    return (yield from _get("/v1/models", wire.Models)).models


def classify(
    model: str,
    images: ImageSource | Iterable[ImageSource],
    *,
    top_k: int | None = None,
    version: int | None = None,
    labels: Iterable[str] | None = None,
    neighbours: int = 0,
    review: bool = True,
    continued: bool = False,
) -> Operation[wire.Classification]:
    """Classifies any number of paths or bytes. A bad image gets an `Error` in its place.

    With `labels`, only those can be the answer. Without `review`, the review queue keeps none.
    `continued` says that `version` answered an earlier call, of which this is the next part.
    """
    if labels is not None and not (labels := [labels] if isinstance(labels, str) else [*labels]):
        raise ClientError("`labels` is empty. Name a label, or leave it out to allow all.")
    sources = iter([images] if isinstance(images, str | PathLike | bytes) else images)
    parts, is_traffic = [], version is None or continued
    while chunk := (yield partial(_next_chunk, sources)):
        files = [("files", ("image", data)) for data in chunk]
        params = _given(
            top_k=top_k,
            version=version,
            labels=labels,
            neighbours=neighbours or None,
            review=None if review else False,
            continued=(is_traffic and version is not None) or None,
        )
        options = {"files": files, "params": params}
        request = Request("POST", _path(model, "classify"), options, repeatable=True)
        parts.append((yield from call(request, wire.Classification)))
        version = parts[0].version  # One version answers for all, whatever goes live meanwhile.
    if not parts:
        raise ClientError("There are no images to classify.")
    results = [result for part in parts for result in part.results]
    return parts[0].model_copy(update={"results": results})


def submit(
    model: str,
    source: Source,
    *,
    recipe: str | None = None,
    replace: bool = False,
    activate: bool = True,
    **reading: Unpack[ReadArguments],
) -> Operation[wire.Task]:
    """Returns once the server has the upload safe. Called again, a large upload resumes."""
    params = _given(recipe=recipe, replace=replace, activate=activate)
    return _upload(model, "tasks", source, params, reading, wire.Task)


def dry_run(
    model: str, source: Source, *, test_set: bool = False, **reading: Unpack[ReadArguments]
) -> Operation[DryRun]:
    """Says how `learn` would read the images, or else `add_test_images`. Nothing is kept."""
    route = "test-set" if test_set else "tasks"
    return _upload(model, route, source, {"dry_run": True}, reading, DryRun)


def learn(
    model: str,
    source: Source,
    *,
    recipe: str | None = None,
    replace: bool = False,
    activate: bool = True,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadArguments],
) -> Operation[wire.Task]:
    """Submits a folder or archive, and waits until it is learnt. Check `activated`."""
    submitting = submit(model, source, recipe=recipe, replace=replace, activate=activate, **reading)
    return _succeeding(model, submitting, on_progress)


def correct(
    model: str, image: ImageSource, label: str, *, name: str | None = None, new_label: bool = False
) -> Operation[wire.Task]:
    """Teaches one image, which from then on gets `label`.

    A new label that is spelt nearly like an existing one needs `new_label`.
    """
    if not isinstance(image, bytes):
        name = name or Path(image).name.encode(errors="replace").decode()
        image = yield Path(image).read_bytes
    options = {
        "content": image,
        "params": _given(label=label, name=name, new_label=new_label or None),
    }
    request = Request("POST", _path(model, "corrections"), options)
    return (yield from _succeeding(model, call(request, wire.Task)))


def edit(
    model: str,
    *,
    drop_tasks: list[str | int] | None = None,
    apply_tasks: list[str | int] | None = None,
    drop_images: list[str] | None = None,
    drop_labels: list[str] | None = None,
    relabel: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, str] | None = None,
    new_label: bool = False,
    activate: bool = True,
    on_progress: OnProgress | None = None,
) -> Operation[wire.Task]:
    """Changes what was learnt, in the order of these arguments, as one new version."""
    changes = _given(
        drop_tasks=drop_tasks,
        apply_tasks=apply_tasks,
        drop_images=drop_images,
        drop_labels=drop_labels,
        relabel=relabel and dict(relabel),
        rename=rename and dict(rename),
        merge=merge and dict(merge),
        new_label=new_label or None,
    )
    options = {"json": changes, "params": {"activate": activate}}
    submitting = call(Request("POST", _path(model, "edits"), options), wire.Task)
    return _succeeding(model, submitting, on_progress)


def import_version(model: str, source: Source, *, activate: bool = True) -> Operation[wire.Task]:
    """Adds an exported version, whole, as this model's next."""
    return _succeeding(
        model, _upload(model, "imports", source, {"activate": activate}, {}, wire.Task)
    )


def export_version(
    model: str, target: str | PathLike[str], version: int | None = None
) -> Operation[int]:
    """Writes a version, by default the active one, to one file. Returns its number.

    A name that ends in .onnx gets ONNX.
    """
    version = version or (yield from _active(model))
    path = _path(model, "versions", str(version), "export")
    options = (
        {"params": {"format": "onnx"}, "timeout": SLOW_SECONDS}
        if format_of(target) == "onnx"
        else {}
    )
    data = yield from fetch(Request("GET", path, options, repeatable=True))
    yield partial(Path(target).write_bytes, data)
    return version


def settings(model: str) -> Operation[ModelSettings]:
    return _get(_path(model, "settings"), ModelSettings)


def update_settings(model: str, /, **changes: float | None) -> Operation[ModelSettings]:
    """Takes `precision`, `max_drop` and `review_queue`. A precision of None turns `accept` off."""
    request = Request("PATCH", _path(model, "settings"), {"json": changes}, repeatable=True)
    return call(request, ModelSettings)


def review_queue(model: str) -> Operation[ReviewItems]:
    return _get(_path(model, "review"), ReviewItems)


def review_image(model: str, image_id: str) -> Operation[bytes]:
    """Returns a queued image as PNG. For half an hour it then gives way to no other."""
    return fetch(Request("GET", _path(model, "review", image_id, "image"), repeatable=True))


def review(
    model: str,
    labels: Mapping[str, str] | None = None,
    *,
    dismiss: Iterable[str] = (),
    new_label: bool = False,
    activate: bool = True,
    on_progress: OnProgress | None = None,
) -> Operation[wire.Task]:
    """Teaches queued images, by id, as one version. With only `dismiss` there is none."""
    decided = {"labels": dict(labels or {}), "dismiss": list(dismiss), "new_label": new_label}
    options = {"json": decided, "params": {"activate": activate}}
    submitting = call(Request("POST", _path(model, "review"), options), wire.Task)
    return _succeeding(model, submitting, on_progress)


def traffic(model: str) -> Operation[Traffic]:
    return _get(_path(model, "traffic"), Traffic)


def set_traffic(
    model: str, version: int, *, share: float | None = None, shadow: bool = False
) -> Operation[Traffic]:
    """Gives `version` a share of the requests, or as a shadow a copy. Counting starts anew."""
    options = {"json": {"version": version, "share": share, "shadow": shadow}}
    return call(Request("PUT", _path(model, "traffic"), options, repeatable=True), Traffic)


def end_traffic(model: str) -> Operation[Traffic]:
    """Returns the last counts of the split that it ends."""
    return call(Request("DELETE", _path(model, "traffic")), Traffic)


def add_test_images(
    model: str,
    source: Source,
    *,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadArguments],
) -> Operation[wire.Task]:
    """Adds a folder or archive to the test set. The server keeps these images' pixels."""
    return _succeeding(
        model, _upload(model, "test-set", source, {}, reading, wire.Task), on_progress
    )


def test_set(model: str) -> Operation[TestSetSummary]:
    return _get(_path(model, "test-set"), TestSetSummary)


def delete_test_set(model: str) -> Operation[TestSetSummary]:
    return call(Request("DELETE", _path(model, "test-set")), TestSetSummary)


def test_score(model: str, version: int | None = None) -> Operation[TestScore]:
    """Scores a version, by default the active one, on the test set as it is now."""
    version = version or (yield from _active(model))
    return (yield from _get(_path(model, "versions", str(version), "test"), TestScore))


def task(model: str, task_id: str) -> Operation[wire.Task]:
    return _get(_path(model, "tasks", task_id), wire.Task)


def tasks(model: str) -> Operation[list[wire.Task]]:
    return (yield from _get(_path(model, "tasks"), wire.Tasks)).tasks


def cancel(model: str, task_id: str) -> Operation[wire.Task]:
    return call(Request("DELETE", _path(model, "tasks", task_id), repeatable=True), wire.Task)


def wait(
    model: str, task_id: str, *, on_progress: OnProgress | None = None
) -> Operation[wire.Task]:
    """Returns the task once it has ended, however it ended."""
    pause = POLL_SECONDS / 8  # A small task is done before a whole pause would be.
    while True:
        status = yield from task(model, task_id)
        if on_progress:
            on_progress(status)
        if status.finished:
            return status
        yield Pause(pause)
        pause = min(1.5 * pause, POLL_SECONDS)


def versions(model: str) -> Operation[wire.Versions]:
    return _get(_path(model, "versions"), wire.Versions)


def version(model: str, version: int | None = None) -> Operation[wire.VersionDetail]:
    """Returns one version with its report, by default the active one."""
    version = version or (yield from _active(model))
    return (yield from _get(_path(model, "versions", str(version)), wire.VersionDetail))


def diff(model: str, a: int, b: int) -> Operation[Diff]:
    return _get(_path(model, "diff"), Diff, a=a, b=b)


def images(
    model: str,
    *,
    label: str | None = None,
    task: str | int | None = None,
    name: str | None = None,
    version: int | None = None,
) -> Operation[list[wire.Image]]:
    """Lists the images that a version holds embeddings of. `name` can be a pattern."""
    listing = _get(
        _path(model, "images"), wire.Images, label=label, task=task, name=name, version=version
    )
    return (yield from listing).images


def history(model: str) -> Operation[list[Event]]:
    return (yield from _get(_path(model, "history"), wire.History)).events


def rollback(model: str, version: int | None = None) -> Operation[int]:
    """Activates `version`, by default the active one's parent, and returns its number."""
    # Going to the parent twice would end at the grandparent.
    options, repeatable = {"json": _given(version=version)}, version is not None
    request = Request("POST", _path(model, "rollback"), options, repeatable)
    return (yield from call(request, wire.Active)).active


def purge(model: str, *, dry_run: bool = False) -> Operation[list[int]]:
    """Removes for good every version that holds an image which the active one has dropped."""
    request = Request("POST", _path(model, "purge"), {"params": {"dry_run": dry_run}})
    return (yield from call(request, wire.Removed)).versions


def prune(
    model: str, versions: Iterable[int] = (), *, keep: int | None = None, dry_run: bool = False
) -> Operation[list[int]]:
    """Removes for good the given versions, or all but the active and the `keep` newest."""
    options = {"json": {"versions": list(versions), "keep": keep}, "params": {"dry_run": dry_run}}
    return (yield from call(Request("POST", _path(model, "prune"), options), wire.Removed)).versions


def delete(model: str) -> Operation[list[int]]:
    """Removes the model for good, with all its versions and its history."""
    return (yield from call(Request("DELETE", _path(model)), wire.Removed)).versions


def _upload[Reply: BaseModel](
    model: str,
    route: str,
    source: Source,
    params: dict[str, Any],
    reading: ReadArguments,
    reply: type[Reply],
) -> Operation[Reply]:
    try:
        read_options, labels_file = ReadOptions.model_validate(reading), None
    except ValidationError as error:
        raise ClientError(first_problem(error)) from None
    if not isinstance(source, bytes):
        read_options, labels_file = yield partial(read_options.beside, Path(source))
    params = params | read_options.model_dump(exclude_none=True)
    parts = packing.parts_of(source, labels_file)
    part = yield partial(next, parts)
    options = {"content": part, "params": params}
    if len(part) == packing.PART_BYTES:
        held = set((yield from _get(_path(model, "parts"), wire.HeldParts)).parts)
        hashes = []
        while part:
            hashes.append((yield partial(hashlib.sha256, part)).hexdigest())
            if hashes[-1] not in held:
                path = _path(model, "parts", hashes[-1])
                yield from fetch(Request("PUT", path, {"content": part}, repeatable=True))
            part = yield partial(next, parts, b"")
        options = {"json": {"parts": hashes}, "params": {**params, "in_parts": True}}
    if reply is DryRun:  # It is answered only once every image has been decoded.
        options["timeout"] = SLOW_SECONDS
    return (yield from call(Request("POST", _path(model, route), options), reply))


def _succeeding(
    model: str, submitting: Operation[wire.Task], on_progress: OnProgress | None = None
) -> Operation[wire.Task]:
    accepted = yield from submitting
    finished = yield from wait(model, accepted.id, on_progress=on_progress)
    if finished.state != "succeeded":
        raise ClientError(finished.error or f"The task was {finished.state}.")
    return finished


def _active(model: str) -> Operation[int]:
    if (active := (yield from versions(model)).active) is None:
        raise ClientError(f"The model {model!r} has no active version. Name a version.")
    return active


def _get[Reply: BaseModel](path: str, reply: type[Reply], **params: object) -> Operation[Reply]:
    return call(Request("GET", path, {"params": _given(**params)}, repeatable=True), reply)


def _path(model: str, *rest: str) -> str:
    # URLs drop these segments, which would turn the call into another.
    if odd := {model, *rest} & {"", ".", ".."}:
        raise ClientError(f"{odd.pop()!r} cannot name a model or a task.")
    return "/v1/models/" + "/".join(quote(part, safe="") for part in (model, *rest))


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _next_chunk(sources: Iterator[ImageSource]) -> list[bytes]:
    chunk = []
    for source in islice(sources, IMAGES_PER_REQUEST):
        chunk.append(source if isinstance(source, bytes) else Path(source).read_bytes())
        if sum(map(len, chunk)) >= BYTES_PER_REQUEST:
            break
    return chunk

"""Adding images to the test set. It makes no version, and scores every kept one."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from coen.data.images import as_png
from coen.data.labelled import Dataset
from coen.data.labels import check_labels
from coen.errors import TooLargeError
from coen.progress import Progress
from coen.runtime import Runtime
from coen.store.versions import Versions
from coen.task import TaskLoader
from coen.testset.answering import Answering
from coen.testset.scoring import live_labels
from coen.testset.store import KeptImage, KeptImages
from coen_schema.owner import TestSetAddition

MAX_IMAGES = 10_000


def check_addition(versions: Versions, runtime: Runtime, dataset: Dataset) -> dict[str, str]:
    """Returns the labels of the images that the test set already has, by hash."""
    runtime.backbone_for(active := versions.active_manifest())
    held, labels = (
        live_labels(KeptImages(versions).images(), active),
        active.labels if active else [],
    )
    check_labels([*labels, *held.values(), *(label for _, label in dataset.labelled)])
    if len(dataset.labelled) > MAX_IMAGES:
        raise _too_many()
    return {image.sha256: label for image, label in held.items()}


def prepare_addition(
    versions: Versions, runtime: Runtime, dataset: Dataset, task_id: str, progress: Progress
) -> Callable[[], TestSetAddition]:
    """Does the long work, which writes nothing. The function that it returns saves the result."""
    held, now, pngs = check_addition(versions, runtime, dataset), datetime.now(UTC), {}
    backbone = runtime.backbone_for(versions.active_manifest())
    task = TaskLoader(task_id, dataset, held, backbone, progress)
    for examples, pixels in task.decoded():
        for example, image in zip(examples, pixels, strict=True):
            pngs[KeptImage(uuid.uuid4().hex[:16], *example, now)] = as_png(image)
    if len({*held, *(image.sha256 for image in pngs)}) > MAX_IMAGES:
        raise _too_many()

    answering = Answering(kept := KeptImages(versions), runtime.backbone, progress, pngs)
    loads = {
        manifest.task: partial(runtime.load, versions, versions.tag(manifest.version))
        for manifest in versions.manifests()
    }
    answering.answers(loads, list(pngs))

    def save() -> TestSetAddition:
        kept.add(pngs, answering.computed)
        counts = {"images": len(pngs), "already_held": len(task.already_held)}
        return TestSetAddition(**counts, reading=task.reading, skipped=task.skipped)

    return save


def _too_many() -> TooLargeError:
    return TooLargeError(f"A test set holds up to {MAX_IMAGES:,} images. Send fewer.")

"""A model's settings and its test set. Test images are added by a task."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from coen_schema.owner import ModelSettings, SettingsChange, TestSetSummary
from coen_schema.report import TestScore
from coen_serving.http import bodies
from coen_serving.http.routes.common import KEYED, ModelDep, VersionPath, json_body

router = APIRouter(prefix="/v1/models/{model}", tags=["test set and settings"], dependencies=KEYED)


@router.get("/settings")
def get_settings(opened: ModelDep) -> ModelSettings:
    """The model's settings, and what its precision means for the live version."""
    return opened.settings()


@router.patch("/settings", openapi_extra=json_body(SettingsChange))
async def update_settings(opened: ModelDep, request: Request) -> ModelSettings:
    """Changes the given settings. No request that starts after the answer gets the old ones."""
    changes = bodies.parse(await request.body(), SettingsChange).model_dump(exclude_unset=True)
    return await run_in_threadpool(opened.update_settings, **changes)


@router.get("/test-set")
def get_test_set(opened: ModelDep) -> TestSetSummary:
    """How many test images the model keeps of each label."""
    return opened.test_set()


@router.delete("/test-set")
def delete_test_set(opened: ModelDep) -> TestSetSummary:
    """Removes the test images for good."""
    opened.delete_test_set()
    return TestSetSummary(images=0, labels={}, dropped=0)


@router.get("/versions/{version}/test")
def get_test_score(opened: ModelDep, version: VersionPath) -> TestScore:
    """The version's score on the test set as it is now, and its change from the parent."""
    return opened.test_score(version)

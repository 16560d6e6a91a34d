"""How a replica of either deployment sets itself up."""

import math

import ray

from coen.backbone import Backbone
from coen.store import open_storage
from coen_serving.config import Config
from coen_serving.telemetry.logs import print_as_json
from coen_serving.workspace import Workspace


def open_workspace(config: Config) -> Workspace:
    if config.log_json:
        print_as_json()
    device = assigned_device() if config.device == "auto" else config.device
    backbone = Backbone(
        config.backbone,
        weights=config.weights,
        image_size=config.image_size,
        device=device,
        precision=config.precision,
    )
    return Workspace(open_storage(config.store), backbone)


def assigned_device() -> str:
    """Goes by what Ray reserved. A replica that has no GPU reserved can still see them all."""
    return "cuda" if ray.get_runtime_context().get_accelerator_ids().get("GPU") else "cpu"


def assigned_threads() -> int:
    return max(1, math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))

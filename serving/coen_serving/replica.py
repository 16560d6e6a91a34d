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
    backbone = Backbone(
        config.backbone, weights=config.weights, device=config.device, precision=config.precision
    )
    return Workspace(open_storage(config.store), backbone)


def assigned_threads() -> int:
    return max(1, math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))

"""What the deployments are started with."""

from dataclasses import dataclass
from pathlib import Path

from coen.backbone import Backbone
from coen.model import Model
from coen.runtime import Runtime
from coen.store.storage import FolderStorage
from coen_serving.journal import Journal


@dataclass(frozen=True)
class Config:
    store: Path
    backbone: str
    weights: Path
    device: str
    replicas: int
    cores: int


class Workspace:
    """One replica's view of the store, and its copy of the backbone."""

    def __init__(self, config: Config) -> None:
        self.storage = FolderStorage(config.store)
        self.journal = Journal(self.storage)
        self.backbone = Backbone(config.backbone, weights=config.weights, device=config.device)
        self._runtime = Runtime(self.backbone)

    def model(self, name: str) -> Model:
        return Model(self.storage, name, backbone=self._runtime)

"""One replica's view of the store, and its copy of the backbone."""

from coen.backbone import Backbone
from coen.model import Model
from coen.runtime import Runtime
from coen.store.storage import Storage
from coen_serving.tasks.queue import TaskQueue


class Workspace:
    def __init__(self, storage: Storage, backbone: Backbone) -> None:
        self.storage = storage
        self.backbone = backbone
        self.queue = TaskQueue(storage)
        self.runtime = Runtime(backbone)

    def model(self, name: str, actor: str | None = None) -> Model:
        return Model(self.storage, name, backbone=self.runtime, actor=actor)

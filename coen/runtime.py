"""What all the models of one process share: the backbone, the recipes and loaded versions."""

import threading

from cachetools import LRUCache, cachedmethod

from coen.backbone import Backbone
from coen.errors import ConflictError
from coen.inference import Predictor
from coen.recipe import Recipe
from coen.recipes import build_recipe
from coen.store.records import Manifest, Tag
from coen.store.versions import Versions

LOADED_VERSIONS = 64


class Runtime:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._recipes: dict[str, Recipe] = {}
        self._loaded: LRUCache[str, Predictor] = LRUCache(LOADED_VERSIONS)
        self._loading = threading.Condition()

    def recipe(self, name: str) -> Recipe:
        if name not in self._recipes:
            self._recipes.setdefault(name, build_recipe(name, self.backbone))
        return self._recipes[name]

    def check_backbone(self, manifest: Manifest) -> None:
        """Refuses a version that was taught with another backbone."""
        if not manifest.backbone.matches(self.backbone.record):
            raise ConflictError(
                f"Version {manifest.version} was taught with {manifest.backbone}, but this is "
                f"{self.backbone.record}. Use that backbone, or teach a new model."
            )

    @cachedmethod(
        lambda self: self._loaded,
        key=lambda self, versions, tag: tag.manifest_sha256,  # A model's name can be reused.
        condition=lambda self: self._loading,
    )
    def load(self, versions: Versions, tag: Tag) -> Predictor:
        """Returns a version's predictor. Threads that ask for the same one share one load."""
        manifest = versions.manifest(tag)
        self.check_backbone(manifest)
        return self.recipe(manifest.recipe).load(versions.files(manifest))

"""What all the models of one process share: the backbone, the recipes and loaded versions."""

import threading
from collections import OrderedDict

from coen.backbone import Backbone
from coen.errors import ConflictError
from coen.recipe import Classifier, Recipe
from coen.recipes import build_recipe
from coen.store.records import Manifest, Tag
from coen.store.versions import Versions

LOADED_VERSIONS = 64


class Runtime:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._recipes: dict[str, Recipe] = {}
        self._loaded: OrderedDict[str, Classifier] = OrderedDict()
        self._lock = threading.Lock()

    def recipe(self, name: str) -> Recipe:
        if name not in self._recipes:
            self._recipes.setdefault(name, build_recipe(name, self.backbone))
        return self._recipes[name]

    def check_backbone(self, manifest: Manifest) -> None:
        if not manifest.backbone.matches(self.backbone.record):
            raise ConflictError(
                f"Version {manifest.version} was taught with {manifest.backbone}, but this is "
                f"{self.backbone.record}. Use that backbone, or teach a new model."
            )

    def load(self, versions: Versions, tag: Tag) -> Classifier:
        """Cached by the manifest's hash, since a model's name can be reused."""
        with self._lock:
            if tag.manifest_sha256 in self._loaded:
                self._loaded.move_to_end(tag.manifest_sha256)
                return self._loaded[tag.manifest_sha256]
        manifest = versions.manifest(tag)
        self.check_backbone(manifest)
        classifier = self.recipe(manifest.recipe).load(versions.files(manifest))
        with self._lock:
            if len(self._loaded) >= LOADED_VERSIONS:
                self._loaded.popitem(last=False)
            return self._loaded.setdefault(tag.manifest_sha256, classifier)

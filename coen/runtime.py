"""What all the models of one process share: the backbone, the recipes and loaded versions."""

import threading
from collections.abc import Callable
from dataclasses import replace

from cachetools import LRUCache, cachedmethod

from coen.backbone import Backbone
from coen.data.preprocessing import PREPROCESSINGS
from coen.embeddings.neighbours import taught_images
from coen.errors import ConflictError, InvalidInputError
from coen.heads.predictor import PoolPredictor
from coen.inference import Answer, Prediction, Predictor
from coen.recipe import Recipe
from coen.recipes import build_recipe
from coen.store.records import Manifest, Tag
from coen.store.versions import Versions
from coen_schema.answer import MAX_NEIGHBOURS

LOADED_VERSIONS = 64


class Runtime:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._recipes: dict[str, Recipe] = {}
        self._loaded: LRUCache[str, tuple[Predictor, Backbone]] = LRUCache(LOADED_VERSIONS)
        self._loading = threading.Condition()

    def recipe(self, name: str) -> Recipe:
        if name not in self._recipes:
            self._recipes.setdefault(name, build_recipe(name, self.backbone))
        return self._recipes[name]

    def backbone_for(self, manifest: Manifest | None) -> Backbone:
        """Returns the backbone as a version was taught with it. Refuses one taught with another."""
        if manifest is None:
            return self.backbone
        name = manifest.backbone.preprocessing
        backbone = (
            self.backbone.with_preprocessing(name) if name in PREPROCESSINGS else self.backbone
        )
        if not manifest.backbone.matches(backbone.record):
            raise ConflictError(
                f"Version {manifest.version} was taught with {manifest.backbone}, but this is "
                f"{backbone.record}. Use that backbone and image size, or teach a new model."
            )
        return backbone

    @cachedmethod(
        lambda self: self._loaded,
        key=lambda self, versions, tag: tag.manifest_sha256,  # A model's name can be reused.
        condition=lambda self: self._loading,
    )
    def load_with_backbone(self, versions: Versions, tag: Tag) -> tuple[Predictor, Backbone]:
        """Threads that ask for the same version share one load."""
        backbone = self.backbone_for(manifest := versions.manifest(tag))
        return self.recipe(manifest.recipe).load(versions.files(manifest)), backbone

    def load(self, versions: Versions, tag: Tag) -> Predictor:
        return self.load_with_backbone(versions, tag)[0]

    def with_neighbours(
        self, versions: Versions, tag: Tag, count: int
    ) -> Callable[[Answer], Prediction]:
        """Returns a function that adds that many of the version's taught images to an answer."""
        if not count:
            return lambda answer: answer.prediction
        if not 0 < count <= MAX_NEIGHBOURS:
            raise InvalidInputError(f"neighbours must be from 0 to {MAX_NEIGHBOURS}.")
        if not isinstance(self.load(versions, tag), PoolPredictor):
            raise ConflictError("This model's recipe keeps no embeddings to find neighbours by.")
        taught = taught_images(versions, tag)

        def explained(answer: Answer) -> Prediction:
            assert answer.query is not None
            return replace(answer.prediction, neighbours=taught.nearest(answer.query, count))

        return explained

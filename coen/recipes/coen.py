"""The default recipe: read-only prompts, the ToP check, enhancement and closed-form heads."""

from coen.backbone import Backbone
from coen.backbone.engine.device import affordable_bytes
from coen.embeddings.bank import EmbeddingBank
from coen.heads.predictor import PoolPredictor
from coen.learning.refit import refit
from coen.learning.settings import Settings
from coen.learning.state import StoredState
from coen.learning.token_cache import TokenCache
from coen.learning.token_set import TokenSet
from coen.learning.trainer import TaskTrainer
from coen.recipe import NO_NEW_IMAGES, FitResult
from coen.store.records import Files
from coen.task import TaskLoader
from coen_schema.report import Outcome


class Coen:
    settings = Settings()
    keeps_embeddings = True

    def __init__(self, backbone: Backbone) -> None:
        self.prompt_encoder, self.device = backbone.prompt_encoder, backbone.device
        self.token_cache = TokenCache(self.device)

    def load(self, files: Files) -> PoolPredictor:
        return PoolPredictor.from_files(files)

    def learn(self, parent: Files | None, task: TaskLoader) -> tuple[FitResult, Outcome]:
        prompt_encoder, settings = self.prompt_encoder, self.settings
        before = (
            StoredState.from_files(parent) if parent else StoredState.empty(prompt_encoder.width)
        )
        outcome = Outcome(transfer=NO_NEW_IMAGES)
        after, batches = before.state, task.batches()
        most_bytes = affordable_bytes(self.device, settings.token_cache_bytes)
        if (sample := TokenSet.take(batches, most_bytes)).examples:
            trainer = TaskTrainer(
                prompt_encoder, settings, self.token_cache, after.bank, before.pool, task.progress
            )
            outcome, assignment, embedded = trainer.run(sample)
            del sample  # Its tokens are gigabytes.
            added = EmbeddingBank.join([embedded, *assignment.embed(prompt_encoder, batches)])
            after = after.adding(added, trainer.trained)
        task.progress.advance("fitting heads")
        if task.replace:
            after = after.replacing(task.usable)
        if len(task.usable) <= settings.correction_images:
            after = after.with_overrides(task.usable)
        return refit(after, before, task.progress), outcome


RECIPE = Coen

"""The default recipe: read-only prompts, the ToP check, enhancement and closed-form heads."""

from coen.backbone import Backbone
from coen.backbone.engine.device import affordable_bytes
from coen.embeddings.bank import EmbeddingBank
from coen.heads.predictor import PoolPredictor
from coen.learning import lost_tokens
from coen.learning.refit import refit
from coen.learning.settings import Settings
from coen.learning.state import StoredState
from coen.learning.token_cache import TokenCaches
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
        self.token_caches = TokenCaches(self.device)

    def load(self, files: Files) -> PoolPredictor:
        return PoolPredictor.from_files(files)

    def learn(self, parent: Files | None, task: TaskLoader) -> tuple[FitResult, Outcome]:
        prompt_encoder, settings = self.prompt_encoder, self.settings
        before = (
            StoredState.from_files(parent) if parent else StoredState.empty(prompt_encoder.width)
        )
        outcome = Outcome(transfer=NO_NEW_IMAGES)
        after, batches, cache = before.state, task.batches(), self.token_caches.of(task.model)
        # What the task replaces has no say in ToP, and no prompt trains on it.
        staying = (after.replacing(task.examples) if task.replace else after).bank
        lost, mattered = lost_tokens.lost_images(before.files, staying, cache), 0
        most_bytes = affordable_bytes(self.device, settings.token_cache_bytes)
        training = settings.trial_steps + settings.steps(len(task))
        with task.progress.reserving(training if len(task) >= settings.min_images else 0):
            sample = TokenSet.take(batches, most_bytes)
        if sample.examples:
            trainer = TaskTrainer(
                prompt_encoder, settings, cache, staying, before.pool, task.progress
            )
            outcome, assignment, embedded = trainer.run(sample)
            is_missed = trainer.could_have_joined(lost, sample, outcome, embedded)
            lost, mattered = lost[~is_missed], int(is_missed.sum())
            del sample  # Its tokens are gigabytes.
            added = EmbeddingBank.join([embedded, *assignment.embed(prompt_encoder, batches)])
            after = after.adding(added, trainer.trained)
        task.progress.advance("fitting heads")
        if task.replace:
            after = after.replacing(task.usable)
        if len(task.usable) <= settings.correction_images:
            after = after.confirming(task.already_held).with_overrides(task.usable)
        expected = lost_tokens.expected_file(after.bank, cache, lost)
        fit = refit(after, before, task.progress, more_files=expected)
        fit.assessment.caveats += [lost_tokens.caveat(mattered)] if mattered else []
        return fit, outcome


RECIPE = Coen

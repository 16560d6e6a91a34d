"""The default recipe's settings."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from coen.learning.prompt_training import BATCH_SIZE, MIN_STEPS
from coen.recipe import RecipeSettings


class Settings(RecipeSettings):
    h: PositiveInt = 2
    """How many entries enhancement merges."""
    prompt_length: PositiveInt = 10
    epochs: PositiveInt = 16
    min_steps: int = Field(default=100, ge=MIN_STEPS)
    max_steps: int = Field(default=500, ge=MIN_STEPS)
    trial_steps: int = Field(default=50, ge=MIN_STEPS)
    """Training steps of ToP's fresh prompt."""
    min_images: NonNegativeInt = 40
    """A task with fewer is too small to test or to train on."""
    narrow_labels: NonNegativeInt = 3
    """A task with no more labels leaves its entry open, since its prompt generalises poorly."""
    correction_images: NonNegativeInt = 16
    """A task of at most this many is a correction: its very images get the labels it gave."""
    token_cache_bytes: PositiveInt = 3 * 2**30
    """A larger task trains on a sample of this size, or less if the GPU has little free."""
    pool: Literal["top", "no-prompts", "one-prompt", "every-task"] = "top"
    """When the pool grows. All but `top` are ablations."""
    enhance: bool = True
    """Without it, a new entry starts from a fresh prompt."""

    def steps(self, images: int) -> int:
        """How long a prompt trains on that many images."""
        return min(max(self.epochs * images // BATCH_SIZE, self.min_steps), self.max_steps)

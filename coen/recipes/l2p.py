"""L2P (Wang et al., 2022): a fixed pool, whose best-matching prompts join the input tokens."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from coen.data.images import Pixels
from coen.equations import similarity
from coen.published.method import EncodedTask, LoopSettings, Method
from coen.published.second_pass import second_pass
from coen.published.state import Parameters, State
from coen_schema.report import Outcome

POOL_SIZE = 10
PICKED = 5


class Settings(LoopSettings):
    prompt_length: PositiveInt = 5
    batch_size: PositiveInt = 16
    rate: PositiveFloat = 0.001875
    key_pull: NonNegativeFloat = 0.1
    max_boost: float = Field(default=1, ge=1)
    """Every task trains the same prompts, so a higher rate only forgets more."""
    refit_head: bool = True
    """The feature varies much with which prompts an image picks. The refit discounts that."""


class L2P(Method):
    settings: Settings = Settings()

    def begin(self, parameters: Parameters, encoded: EncodedTask) -> Outcome:
        if "keys" not in parameters:
            length = self.settings.prompt_length
            parameters["keys"] = encoded.uniform(POOL_SIZE, self.width)
            parameters["prompts"] = encoded.uniform(POOL_SIZE, length, self.width)
        return super().begin(parameters, encoded)

    def features(
        self, parameters: Parameters, pixels: Sequence[Pixels], queries: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        cosines, entries = similarity(queries, parameters["keys"]).topk(PICKED)
        inserted = parameters["prompts"][entries].flatten(1, 2)
        return second_pass(self.backbone.vit, pixels, inserted)[:, 1:].mean(1), cosines.sum(1)

    def pool(self, state: State) -> list[list[str]]:
        return [sorted(state.summary.labels)] * POOL_SIZE


RECIPE = L2P

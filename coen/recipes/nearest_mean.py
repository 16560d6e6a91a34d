"""A baseline with no training: the label whose mean query has the highest cosine."""

from typing import Literal

from coen.embeddings.vectors import l2_normalize
from coen.published.method import EncodedTask, LoopSettings
from coen.published.state import Parameters, State
from coen.recipes.linear import Linear


class Settings(LoopSettings):
    epochs: Literal[0] = 0


class NearestMean(Linear):
    settings: Settings = Settings()

    def finish(self, state: State, encoded: EncodedTask) -> Parameters:
        return {"weight": l2_normalize(state.query_sums)}


RECIPE = NearestMean

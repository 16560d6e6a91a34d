"""A baseline with no training: the label whose mean query has the highest cosine."""

from typing import Literal

from coen.head import unit
from coen.published.method import LoopSettings, ReadTask
from coen.published.state import Parameters, State
from coen.recipes.linear import Linear


class Settings(LoopSettings):
    epochs: Literal[0] = 0


class NearestMean(Linear):
    settings: Settings = Settings()

    def finish(self, state: State, read: ReadTask) -> Parameters:
        return {"weight": unit(state.query_sums)}


RECIPE = NearestMean

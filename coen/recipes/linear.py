"""A baseline: the published methods' head, trained task by task on the query, with no prompts."""

from collections.abc import Sequence

from torch import Tensor

from coen.data.images import Pixels
from coen.published.method import Method
from coen.published.state import Parameters


class Linear(Method):
    def features(
        self, parameters: Parameters, pixels: Sequence[Pixels], queries: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        return queries, queries.new_zeros(len(queries))


RECIPE = Linear

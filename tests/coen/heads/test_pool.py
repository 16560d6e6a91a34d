import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from coen.heads.linear import LinearHead
from coen.heads.pool import Entry, Pool


def test_soft_routing_on_paper():
    def constant(*probabilities):
        bias = tensor(probabilities, dtype=torch.float64).log()
        return LinearHead(torch.zeros(len(bias), 2, dtype=torch.float64), bias)

    key = torch.zeros(2)
    pool = Pool(
        [
            Entry(1, key, None, ["a", "b"], constant(0.9, 0.1)),
            Entry(2, key, None, ["b", "c"], constant(0.5, 0.5)),
            Entry(3, key, None, ["c", "d"], constant(0.5, 0.5)),
        ],
        router=constant(0.1, 0.4, 0.3, 0.1, 0.07, 0.03),
    )
    mixed = pool.mix(
        pool.route(torch.ones(1, 2)), tensor([[1, 2]]), F.normalize(torch.ones(1, 2, 2))
    )
    # The entries' masses are 0.5, 0.4 and 0.1. The third did not run, so the router splits it.
    assert mixed[0].tolist() == pytest.approx([0.45, 0.05 + 0.2, 0.2 + 0.07, 0.03])

import pytest
import torch
from torch import tensor

from coen.head import held_out
from coen.memory import Example, Memory, number_labels
from coen.transfer import decide, held_out_losses, key_distance

NEAR, FAR = 0.5, 1.5


def memory(labels, queries, features=None):
    examples = [Example("", f"{label}{row}", label, "t") for row, label in enumerate(labels)]
    entries = torch.ones(len(labels), dtype=torch.long)
    return Memory.of(examples, entries, queries, queries if features is None else features)


@pytest.mark.parametrize(
    ("gaps", "distance", "passed"),
    [
        # Fresh minus pool. Deviations of 0, 0, 0, 4 from the first give a standard error of 1.
        ([2, 2, 2, 6], FAR, True),  # A gap of 3 is over two errors, so the key has no say.
        ([-4, -4, -4, 0], NEAR, False),
        ([0, 0, 0, 4], FAR, False),  # A gap of 1 is a tie, whichever way it leans.
        ([-2, -2, -2, 2], NEAR, True),
        ([-0.01] * 4, NEAR, True),  # Certain, but too small to matter.
    ],
)
def test_risk_decides_and_the_key_settles_a_tie(gaps, distance, passed):
    pool_losses = tensor([5.0, 6.0, 7.0, 10.0])
    result = decide(pool_losses + tensor(gaps), pool_losses, distance)
    assert result.passed is passed
    assert result.pool_risk == 7
    assert result.fresh_risk == pytest.approx(7 + sum(gaps) / 4)


def test_key_distance_on_paper():
    entry = memory("ab", tensor([[1.0, 0, 0], [0, 1, 0]]))
    task = memory("c", tensor([[0.0, 0, 1]]))
    # The key is (½, ½, 0), 1.5 away when squared. The entry's spread is ½, all between its two
    # classes, or 1 unbiased. Chance allows 1/2 + 1/1, and nearness 0.4 × (½ + 0) / 2 = 0.1.
    assert key_distance(entry, task) == pytest.approx(1.5 / 1.6)


def test_a_fresh_prompt_that_is_perfect_on_new_classes_loses_by_confusing_old_ones():
    generator = torch.Generator().manual_seed(0)

    def around(axes, noise):
        centres = torch.eye(8)[tensor(axes).repeat_interleave(40)]
        return centres + noise * torch.randn(centres.shape, generator=generator)

    # By query, c looks like a and d like b. Only the pool's prompt tells all four apart.
    old = memory("a" * 40 + "b" * 40, around([0, 1], 0.2), around([0, 1], 0.2))
    new = memory("c" * 40 + "d" * 40, around([0, 1], 0.2), around([2, 3], 0.2))
    held = held_out(number_labels(new.examples)[1])
    fresh, pool = held_out_losses(old, new, around([4, 5], 0.01), held)
    assert len(fresh) == len(pool) == 40  # A quarter of the old images, and of the new.
    assert fresh.mean() == pytest.approx(0.69, abs=0.15)  # A coin toss between two entries.
    assert pool.mean() < 0.1

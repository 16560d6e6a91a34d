from dataclasses import replace

import pytest
import torch
from torch import tensor

from coen.embeddings.bank import EmbeddingBank
from coen.learning.top import check, decide, held_out_losses, key_distance
from coen.store.examples import Example

NEAR, FAR = 0.5, 1.5


def bank(labels, queries, features=None):
    examples = [Example("", f"{label}{row}", label, "t") for row, label in enumerate(labels)]
    entries = torch.ones(len(labels), dtype=torch.long)
    return EmbeddingBank.of(examples, entries, queries, queries if features is None else features)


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
    entry = bank("ab", tensor([[1.0, 0, 0], [0, 1, 0]]))
    task = bank("c", tensor([[0.0, 0, 1]]))
    # The key is (½, ½, 0), 1.5 away when squared. The entry's spread is ½, all between its two
    # classes, or 1 unbiased. Chance allows 1/2 + 1/1, and nearness 0.4 × (½ + 0) / 2 = 0.1.
    assert key_distance(entry, task) == pytest.approx(1.5 / 1.6)


def test_a_fresh_prompt_that_is_perfect_on_new_classes_loses_by_confusing_old_ones():
    generator = torch.Generator().manual_seed(0)

    def around(axes, noise):
        prototypes = torch.eye(8)[tensor(axes).repeat_interleave(40)]
        return prototypes + noise * torch.randn(prototypes.shape, generator=generator)

    # By query, c looks like a and d like b. Only the pool's prompt tells all four apart.
    old = bank("a" * 40 + "b" * 40, around([0, 1], 0.2), around([0, 1], 0.2))
    new = bank("c" * 40 + "d" * 40, around([0, 1], 0.2), around([2, 3], 0.2))
    fresh, pool = held_out_losses(old, new, lambda training: around([4, 5], 0.01))
    assert 24 <= len(fresh) == len(pool) <= 40  # About a fifth of the old images and the new.
    assert fresh.mean() == pytest.approx(0.69, abs=0.15)  # A coin toss between two entries.
    assert pool.mean() < 0.1


def test_the_fresh_prompt_is_never_tested_on_a_twin_of_an_image_it_trained_on():
    scenes = torch.randn(30, 64, generator=torch.Generator().manual_seed(0))
    old = bank("a" * 5 + "b" * 5, scenes[:10])
    # Three shots of each scene, as a burst of photos gives.
    new = bank("c" * 30 + "d" * 30, scenes[10:].repeat_interleave(3, 0))
    masks = []
    held_out_losses(old, new, lambda training: masks.append(training) or new.features)
    shots_trained_on = masks[0].view(20, 3).sum(1).tolist()
    assert sorted(shots_trained_on) == [0] * 4 + [3] * 16


@pytest.mark.parametrize(("axes", "passed"), [([0, 1], True), ([2, 3], False)])
def test_the_key_decides_where_all_of_a_label_s_images_are_near_duplicates(axes, passed):
    def copies(labels, axes):
        points = torch.eye(8)[axes] + (0.5 if axes == [0, 1] else -0.5)  # Two domains.
        made = bank(labels[0] * 20 + labels[1] * 20, points.repeat_interleave(20, 0))
        return replace(made, groups=torch.zeros(40, dtype=torch.long))

    result = check(copies("ab", [0, 1]), copies("cd", axes), lambda training: pytest.fail())
    assert (result.passed, result.pool_risk, result.matched_entry) == (passed, None, 1)
    assert "too much alike" in result.reason

"""Every expected value here is worked out on paper, in the comment beside it."""

import pytest
import torch
from torch import tensor

from coen.equations import enhance, least_relevant, paired_standard_error, relevance, top


def test_top_passes_only_when_the_fresh_prompt_has_the_higher_risk():
    assert top(tensor([1.0, 2.0]), tensor([0.0, 2.5]))  # 1.5 > 1.25
    assert not top(tensor([0.0, 2.5]), tensor([1.0, 2.0]))
    assert not top(tensor([1.0, 2.0]), tensor([2.0, 1.0]))  # The inequality is strict.


def test_standard_error_is_of_the_paired_differences():
    # Differences 1, 1, 1, 5: mean 2, variance (1 + 1 + 1 + 9) / 3 = 4, error 2 / √4 = 1.
    assert paired_standard_error(tensor([2.0, 11, 101, 5]), tensor([1.0, 10, 100, 0])) == 1


def test_enhancement_merges_the_least_relevant_entries():
    keys = tensor([[3.0, 4.0], [2.0, 0.0], [0.0, 5.0]])
    class_queries = tensor([[3.0, 4.0], [0.0, 1.0]])
    prompts = tensor([[[100.0, 100.0]], [[4.0, 0.0]], [[8.0, -4.0]]])

    w = relevance(keys, class_queries)
    # Cosines to the two classes: (1, 0.8), (0.6, 0) and (0.8, 1).
    assert w.tolist() == pytest.approx([0.9, 0.3, 0.9])

    rho, shares = least_relevant(tensor([0.95, 0.3, 0.9]), h=2)
    assert rho.tolist() == [1, 2]
    assert shares.tolist() == pytest.approx([0.25, 0.75])  # 0.3 / 1.2 and 0.9 / 1.2
    # ¼(2, 0) + ¾(0, 5), and ¼(4, 0) + ¾(8, −4).
    torch.testing.assert_close(enhance(keys, rho, shares), tensor([0.5, 3.75]))
    torch.testing.assert_close(enhance(prompts, rho, shares), tensor([[7.0, -3.0]]))


@pytest.mark.parametrize(
    ("w", "expected"),
    [
        ([0.0, 0.0], [0.5, 0.5]),
        ([-0.2, -0.6], [0.5, 0.5]),
        ([-0.3, 0.3], [0.0, 1.0]),  # The plain sum would be zero.
        ([0.4], [1.0]),  # Fewer entries than h.
    ],
)
def test_shares_stay_a_weighted_mean_whatever_the_cosines(w, expected):
    assert least_relevant(tensor(w), h=2)[1].tolist() == pytest.approx(expected, abs=1e-5)

import pytest
import torch

from coen.heads.familiarity import UNKNOWN_BELOW
from tests.points import WIDTH, answers, bank, fitted, noise, points


def flagged(files, x):
    return float((answers(files, x)[1] < UNKNOWN_BELOW).float().mean())


@pytest.mark.parametrize("taught", ["ab", "abcdefghij"])
def test_untaught_classes_and_domains_are_flagged_and_taught_ones_seldom(taught):
    files = fitted(bank(dict.fromkeys(taught, 50)))
    known, untaught = (torch.cat([points(x, 50, "new") for x in own]) for own in (taught, "uvwxyz"))
    assert flagged(files, known) < 0.08
    assert flagged(files, untaught) > 0.6
    assert flagged(files, noise("another domain", 200, WIDTH)) > 0.95


def test_a_label_of_one_image_is_mostly_known():
    files = fitted(bank(dict.fromkeys("abcdefghij", 50) | dict.fromkeys("xyz", 1)))
    assert flagged(files, torch.cat([points(x, 100, "new") for x in "xyz"])) < 0.4

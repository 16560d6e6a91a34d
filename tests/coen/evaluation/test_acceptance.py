import pytest
import torch

from coen.evaluation.acceptance import find_acceptance
from coen.evaluation.verdicts import read_verdicts
from tests.points import answers, bank, changed, points

LABELS = [f"{n:02}" for n in range(10)]


def fitted(counts, task="t"):
    fit = changed(None, lambda state: state.adding(bank(counts, task, spread=2.6), {}))
    evidence = read_verdicts(fit.files), read_verdicts({})
    return fit.files, find_acceptance(0.97, fit.assessment, *evidence)


@pytest.mark.parametrize("task", "abc")
def test_accepted_answers_are_as_precise_as_promised_and_nearly_as_many_as_can_be(task):
    files, acceptance = fitted(dict.fromkeys(LABELS, 80), task)
    x = torch.cat([points(label, 300, "fresh", spread=2.6) for label in LABELS])
    confidences, guesses = answers(files, x)[0].max(1)
    right = (guesses == torch.arange(10).repeat_interleave(300)).float()
    accepted = confidences >= acceptance.threshold
    assert right.mean() < 0.955 <= right[accepted].mean()
    ranked = right[confidences.argsort(descending=True)].cumsum(0) / torch.arange(1, 3001)
    assert accepted.sum() > 0.8 * (ranked >= 0.97).nonzero().max()


def test_few_images_promise_nothing():
    _, acceptance = fitted(dict.fromkeys(LABELS, 4))
    assert (acceptance.threshold, acceptance.share) == (None, 0)
    assert "too little evidence" in acceptance.notice


def test_a_label_without_evidence_stops_the_promise_for_its_neighbours():
    _, acceptance = fitted(dict.fromkeys(LABELS, 80) | {"rare": 1})
    assert acceptance.threshold is None
    assert "The photos of rare" in acceptance.notice

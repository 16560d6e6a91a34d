"""Which entries earn an exit, on points whose summaries are made better or worse at will."""

from dataclasses import replace

import pytest
import torch

from coen.embeddings.bank import EmbeddingBank
from coen.heads.exits import with_exits
from coen.heads.predictor import PoolPredictor
from coen.jobs.edits import edited
from coen.jobs.spec import Edit
from tests.points import WIDTH, answers, changed, fitted, held, noise, points

LABELS = "abcdef"


def drawn(label, count, task="t", spreads=(2.5, 1.5)):
    """Queries, and summaries at an exit for each of `spreads`."""
    summaries = [points(label, count, f"{task} {n}", spread) for n, spread in enumerate(spreads)]
    return points(label, count, task), torch.stack(summaries, 1)


def images(count, labels=LABELS, **options):
    parts = {label: drawn(label, count, **options) for label in labels}
    return EmbeddingBank.join([held(x, own, summaries=early) for x, (own, early) in parts.items()])


def ask(files, labels=LABELS, count=300, **options):
    """Returns whether each new point leaves, and its answers as served and from the whole pass."""
    parts = [drawn(label, count, "new", **options) for label in labels]
    x, summaries = map(torch.cat, zip(*parts, strict=True))
    exits, in_full = PoolPredictor.from_files(files).exits, answers(files, x)
    served = with_exits(exits, summaries, *in_full)
    return served[1] != in_full[1], served, in_full


@pytest.fixture(scope="module")
def fit():
    return changed(None, lambda state: state.adding(images(60), {}))


def test_most_images_leave_and_accuracy_confidence_and_the_report_hold(fit):
    left, (served, familiarity), (full, _) = ask(fit.files)
    truth = torch.arange(6).repeat_interleave(300)
    right, right_in_full = ((x.argmax(1) == truth).double().mean() for x in (served, full))
    assert left.double().mean() > 0.6
    assert right > right_in_full - 0.003
    assert float(served.amax(1).mean()) == pytest.approx(float(right), abs=0.02)
    assert familiarity[left].min() >= 0.5
    assert (familiarity < 0.5).double().mean() < 0.08
    assert fit.assessment.pool[0].leaves_early == pytest.approx(
        float(left.double().mean()), abs=0.08
    )


def test_what_was_never_taught_goes_on(fit):
    assert ask(fit.files, "xyz")[0].double().mean() < 0.1
    elsewhere = noise("another domain", WIDTH) + noise("its images", 500, WIDTH)
    for own in PoolPredictor.from_files(fit.files).exits.values():
        assert own(elsewhere).leaves.double().mean() < 0.01


def test_too_few_different_photos_earn_nothing():
    assert not PoolPredictor.from_files(fitted(images(15))).exits
    few = {label: drawn(label, 15) for label in LABELS}
    copies = [
        held(label, x.repeat(8, 1), summaries=early.repeat(8, 1, 1))
        for label, (x, early) in few.items()
    ]
    assert not PoolPredictor.from_files(fitted(EmbeddingBank.join(copies))).exits


def test_summaries_that_confuse_two_labels_answer_only_for_the_others():
    x, _ = drawn("twin", 60)
    files = fitted(held("twin", x, summaries=drawn("a", 60, "twin")[1]), fitted(images(60)))
    left = ask(files)[0].view(6, -1).double().mean(1)
    assert left[0] < 0.05 < 0.5 < left[1:].min()


def test_an_entry_earns_by_itself():
    poor = images(60, "uvwxyz", spreads=(30, 30))
    poor = replace(poor, entries=torch.ones_like(poor.entries))
    both = EmbeddingBank.join([images(60), poor])
    fit = changed(None, lambda state: state.adding(both, {1: torch.zeros(1, 2, WIDTH)}))
    first, second = (entry.leaves_early for entry in fit.assessment.pool)
    assert second < 0.02 < 0.3 < first


def test_a_label_of_few_photos_is_no_early_answer(fit):
    files = fitted(images(4, ["rare"]), fit.files)
    assert ask(files, ["rare"])[0].double().mean() < 0.05
    assert ask(files)[0].double().mean() > 0.5


def test_images_without_summaries_close_the_exits_until_they_are_dropped(fit):
    files = fitted(held("old", points("old", 5)), fit.files)
    assert not PoolPredictor.from_files(files).exits
    files = changed(files, lambda state: edited(state, Edit(drop_labels=["old"]), None, None)).files
    for name in (name for name in fit.files if name.startswith("exits/")):
        assert files[name] == fit.files[name]
    assert PoolPredictor.from_files(files).exits

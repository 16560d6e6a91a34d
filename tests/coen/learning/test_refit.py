"""Edits on models of several shards: they are exact, and touch only what they change."""

import random

import pytest
import torch

from coen.embeddings import shards
from coen.heads.moments import PoolMoments
from coen.jobs.edits import edited
from coen.jobs.spec import Edit
from coen.learning import refit
from coen.learning.state import StoredState
from coen.progress import Progress
from tests.points import answers, bank, changed, fitted, held, points

LABELS = "abcdefgh"


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_IMAGES", 50)
    monkeypatch.setattr(refit, "SAMPLE_SIZE", 120)


@pytest.fixture
def files():
    return fitted(bank(dict.fromkeys(LABELS, 50)))


def edit(files, **changes):
    return changed(files, lambda state: edited(state, Edit(**changes), None, None))


def test_moments_that_were_added_to_and_subtracted_from_are_those_summed_afresh():
    images, generator = bank(dict.fromkeys(LABELS, 30)), torch.Generator().manual_seed(0)
    inside = torch.ones(len(images), dtype=torch.bool)
    moments = PoolMoments.of(images, Progress())
    for share in (0.9, 0.03, 0.5):
        wanted = torch.rand(len(images), generator=generator) < share
        moments = moments.updated(images[wanted & ~inside], images[inside & ~wanted], Progress())
        afresh, inside = PoolMoments.of(images[wanted], Progress()).router, wanted
        assert moments.router.classes == afresh.classes
        for name in ("counts", "sums", "products"):
            assert torch.equal(getattr(moments.router, name), getattr(afresh, name))


@pytest.mark.parametrize("seed", range(3))
def test_a_version_does_not_depend_on_what_the_learner_remembers(files, seed):
    generator, labels = random.Random(seed), list(LABELS)
    for turn in range(4):
        a, b = generator.sample(labels, 2)
        image = generator.choice(StoredState.from_files(files).state.bank.examples).sha256
        choices = {"merge": {a: b}}, {"drop_labels": [a]}, {"relabel": {image: b}}
        changes = choices[(seed + turn) % 3]
        warm = edit(files, **changes)
        refit._fitted.clear()
        assert edit(files, **changes).files == warm.files
        files, labels = warm.files, [x.label for x in warm.assessment.labels]


def test_an_edit_rewrites_only_the_shards_that_it_changes(files):
    def rewritten(after):
        kept = set(files.values())
        return [x for x in after if x.startswith("memory/") and after[x] not in kept]

    assert rewritten(edit(files, rename={"c": "z"}).files) == ["memory/2.json"]
    assert rewritten(edit(files, drop_labels=["c"]).files) == []
    assert len(rewritten(edit(files, drop_images=["7 c t"]).files)) == 2
    assert len(rewritten(fitted(bank({"c": 20}, "more"), files))) == 2


def test_files_with_the_same_embeddings_stay_apart():
    x = points("a", 50)
    files = fitted(held("b", x), fitted(held("a", x)))
    left = StoredState.from_files(edit(files, drop_labels=["a"]).files).state.bank
    assert (len(left), left.numbered_labels[0]) == (50, ["b"])


def test_a_wrong_label_stays_a_suspect_though_the_sample_leaves_it_out(files):
    files = fitted(held("a", points("b", 5, "wrong", spread=0.8), "wrong"), files)
    suspects = edit(edit(files, rename={"c": "y"}).files, rename={"d": "z"}).assessment.suspects
    wrong = {x.sha256 for x in suspects if x.sha256.endswith("wrong")}
    assert wrong == {f"{n} a wrong" for n in range(5)}


def test_an_answer_does_not_depend_on_its_batch(files):
    x = torch.cat([points(label, 5, "new", spread=3) for label in LABELS])
    for together, alone in zip(answers(files, x), answers(files, x[7:8]), strict=True):
        torch.testing.assert_close(together[7:8], alone, atol=1e-9, rtol=0)

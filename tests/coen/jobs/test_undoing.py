"""Drops, applies, imports and rollbacks after other changes."""

import pytest

from coen import Edit
from coen.errors import NotFoundError
from tests.samples import data_of, digits

IMAGES = digits("01", 9)
ZERO = IMAGES[0].data


def labels(model):
    return model.store.version(None).labels


def overridden(model):
    return len(model.load()[1].overrides.labels)


@pytest.fixture(autouse=True)
def taught(teach):
    teach(IMAGES)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([Edit(rename={"0": "zero"})], {"zero": 9, "1": 9}),
        ([Edit(rename={"0": "1", "1": "0"}), Edit(rename={"1": "nought"})], {"nought": 9, "0": 9}),
        ([Edit(merge={"0": "1"})], {"1": 18}),
        ([Edit(drop_labels=["0"])], {"1": 9}),
    ],
)
def test_a_dropped_correction_gives_back_the_label_as_it_is_now(model, edits, expected):
    model.correct(ZERO, "odd")
    for edit in edits:
        model.edit(edit)
    model.edit(Edit(drop_tasks=[2]))
    assert {label: len(model.images(label=label)) for label in labels(model)} == expected


def test_an_applied_task_follows_renames_on_either_branch(model, teach):
    teach(digits("0", 2, start=20), activate=False)
    model.edit(Edit(rename={"0": "zero"}))
    model.edit(Edit(apply_tasks=[2]))
    assert (labels(model), len(model.images(label="zero"))) == (["1", "zero"], 11)

    later = model.learn([(x, "zero") for x in data_of(digits("0", 2, start=30))]).version
    model.rollback(1)
    model.edit(Edit(apply_tasks=[later]))
    assert labels(model) == ["0", "1"]


def test_a_correction_that_confirms_can_be_dropped_and_applied(model):
    before = model.images()
    model.correct(ZERO, "0")
    assert (overridden(model), len(model.images(task=2))) == (1, 1)
    model.edit(Edit(drop_tasks=[2]))
    assert (overridden(model), model.images()) == (0, before)
    model.edit(Edit(apply_tasks=[2]))
    assert overridden(model) == 1


def test_a_purge_finds_what_was_dropped_before_an_import(model, teach, tmp_path):
    model.export_version(tmp_path / "first.coen")
    teach(digits("2", 2))
    model.edit(Edit(drop_labels=["2", "1"]))
    model.import_version(tmp_path / "first.coen")
    assert model.purge() == [2]  # Those of `1` are back, and are not purged.


def test_a_rollback_past_a_purged_parent_names_the_nearest_kept_ancestor(model, teach):
    teach(digits("2", 2), activate=False)
    model.rollback(2)
    teach(digits("3", 2))
    model.edit(Edit(drop_labels=["2"]))
    assert model.purge() == [2, 3]
    with pytest.raises(NotFoundError, match=r"Version 3, the parent.*`coen rollback 1`"):
        model.rollback()

"""The test set, `max_drop`, `accept` and `labels`, through the library."""

import hashlib

import pytest

from benchmarks.harness import Labelled, as_tar
from coen import Backbone, Edit, Model
from coen.errors import InvalidInputError, NotFoundError
from tests.samples import accuracy, data_of, digits, hurried, patches

TESTS = digits("0147", 10, start=100)


@pytest.fixture
def add(model, tmp_path):
    def add(images):
        (archive := tmp_path / "tests.tar").write_bytes(as_tar(images))
        return model.add_test_images(archive)

    return add


@pytest.fixture
def encoded(monkeypatch):
    """The size of each backbone pass."""
    sizes, encode = [], Backbone.encode
    monkeypatch.setattr(Backbone, "encode", lambda x, y: sizes.append(len(y)) or encode(x, y))
    return sizes


def kept(tmp_path):
    return sorted(path for path in (tmp_path / "store").rglob("test-set/*") if path.is_file())


def test_every_version_is_scored_as_it_serves_and_only_a_new_prompt_costs_a_pass(
    model, teach, add, encoded
):
    hurried(model)
    teach(digits("01", 3))
    with pytest.raises(NotFoundError, match="no test set"):
        model.test_score()
    added = add([*TESTS, *digits("0", 1), Labelled("1", b"not an image")])
    assert (added.images, len(added.skipped), len(model.versions())) == (41, 1, 1)
    assert add(TESTS[:3]).already_held == 3
    first = model.test_score()
    assert (first.images, first.taught, first.unknown_labels) == (20, 1, ["4", "7"])

    encoded.clear()
    assert teach(digits("47", 20)).report.trained_entry
    assert sum(encoded) == 40 + 41
    model.rollback(2)
    encoded.clear()
    report = teach(digits("8", 4)).report
    model.rollback(3)
    model.edit(Edit(merge={"8": "0"}))
    scores = [model.test_score(version) for version in (1, 2, 3, 4)]
    assert sum(encoded) == 4
    assert (scores[0], scores[2], report.test.untested_labels) == (first, report.test, ["8"])
    served = [accuracy(model.classify(data_of(TESTS), version=n), TESTS) for n in (2, 3, 4)]
    assert [score.accuracy for score in scores[1:]] == pytest.approx(served)
    assert scores[2].change == pytest.approx(served[1] - served[0])
    assert 0 < scores[2].change_margin < 0.2


def test_a_recipe_that_reads_pixels_is_scored_too(model, teach, add):
    add(tests := digits("01", 3, start=100))
    score = teach(digits("01", 3), recipe="dualprompt").report.test
    assert score.accuracy == pytest.approx(accuracy(model.classify(data_of(tests)), tests))


def test_a_version_that_falls_by_more_than_max_drop_is_held(model, teach, add):
    teach(digits("01", 4))
    add(TESTS[:20])
    wrong = Edit(relabel={f"0/{n}": "1" for n in range(3)} | {f"1/{n}": "0" for n in (4, 5, 6)})
    held = model.edit(wrong)
    assert not held.activated
    assert "`max_drop` allows 3. It falls for" in held.report.held_back
    assert model.update_settings(max_drop=1).max_drop == 1
    assert model.edit(wrong).activated


def test_test_images_follow_a_rename_and_a_name_can_be_used_again(model, teach, add):
    teach(digits("01", 4))
    add(TESTS[:20])
    model.edit(Edit(rename={"0": "zero"}))
    model.update_settings(max_drop=1)
    teach(Labelled("0", x.data) for x in patches(["sky"], 4))
    add(Labelled("0", x.data) for x in patches(["sky"], 2, start=9))
    assert model.test_set().labels == {"0": 2, "1": 10, "zero": 10}
    assert model.test_score().images == 22
    assert model.test_score(2).change == 0
    model.rollback(1)
    assert model.test_set().labels["0"] == 12


def test_drop_purge_and_delete_cover_the_test_set(model, teach, add, tmp_path):
    teach(digits("014", 4))
    add([*TESTS, *digits("1", 1)])
    secret = hashlib.sha256(TESTS[0].data).hexdigest()
    taught = hashlib.sha256(digits("1", 1)[0].data).hexdigest()
    result = model.edit(Edit(drop_labels=["4", "7"], drop_images=[secret, taught]))
    assert (result.report.dropped_test_images, model.test_set().dropped) == (22, 22)
    model.rollback(1)
    assert model.test_set().images == 41
    model.rollback(2)

    assert model.purge() == [1]
    assert (model.test_set().labels, model.test_set().dropped) == ({"0": 9, "1": 10}, 0)
    assert sum(path.suffix == ".png" for path in kept(tmp_path)) == 19
    sizes = sorted(x.stat().st_size for x in kept(tmp_path) if x.name.startswith("features"))
    assert sizes == pytest.approx([19 * 192 * 4, 19 * 3 * 192 * 4], abs=700)  # Three summaries.
    assert not any(secret.encode() in path.read_bytes() for path in kept(tmp_path))
    assert add(TESTS[:1]).images == 1
    assert model.test_score().images == 20

    model.delete_test_set()
    assert (kept(tmp_path), model.test_set().images) == ([], 0)
    add(TESTS[:1])
    model.delete()
    assert not any(path.is_file() for path in (tmp_path / "store/models").rglob("*"))


def test_a_cancelled_addition_keeps_nothing(model, teach, tmp_path):
    def cancel(stage, share):
        if stage == "scoring the test set":
            raise KeyboardInterrupt

    teach(digits("01", 2))
    (archive := tmp_path / "tests.tar").write_bytes(as_tar(TESTS[:4]))
    with pytest.raises(KeyboardInterrupt):
        model.add_test_images(archive, on_progress=cancel)
    assert kept(tmp_path) == []


def test_it_lives_on_any_storage(storage, backbone, tmp_path):
    model = Model(storage, backbone=backbone)
    for call, images in ((model.learn, digits("01", 3)), (model.add_test_images, TESTS[8:12])):
        (archive := tmp_path / "images.tar").write_bytes(as_tar(images))
        call(archive)
    assert model.test_score().images == 4
    model.delete_test_set()
    assert not storage.files("models/default/test-set")


def test_accept_is_null_then_refused_then_earned_by_a_test_set(model, teach, add):
    teach(digits("01", 5))
    fresh = data_of(digits("01", 5, start=60))
    assert {p.accept for p in model.classify(fresh)} == {None}
    assert "too little evidence" in model.update_settings(precision=0.9).acceptance.notice
    assert {p.accept for p in model.classify(fresh)} == {False}
    add(digits("01", 20, start=100))
    assert model.settings().acceptance.share > 0.8
    assert sum(p.accept for p in model.classify(fresh)) >= 7
    assert not model.classify(data_of(patches(["petals"], 1)))[0].accept
    # An image of a label that was ruled out is not accepted as another.
    assert [(p.label, p.accept) for p in model.classify(fresh[0], labels=["1"])] == [("1", False)]
    assert model.update_settings(precision=None).acceptance is None
    for wrong in ({"precision": 97}, {"precison": 0.9}, {"max_drop": None}):
        with pytest.raises(InvalidInputError, match=next(iter(wrong))):
            model.update_settings(**wrong)


def test_labels_limits_the_answer(model, teach):
    teach(Labelled(f"digit {'abc'[int(x.label)]}", x.data) for x in digits("012", 3))
    image = digits("0", 1, start=50)[0].data
    (free,), (limited,) = (model.classify(image, labels=x) for x in (None, ["digit b", "digit c"]))
    shares = {label: share for label, share in free.top if label != "digit a"}
    expected = {label: share / sum(shares.values()) for label, share in shares.items()}
    assert dict(limited.top) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InvalidInputError, match="no label 'digit d'"):
        model.classify(image, labels=["digit d"])
    with pytest.raises(InvalidInputError, match="empty"):
        model.classify(image, labels=[])

"""The default recipe and the library's life cycle, on the real ViT-Tiny."""

import random

import pytest

from benchmarks.harness import Labelled
from coen import Model
from coen.embeddings.shards import StoredBank
from coen.errors import ConflictError, InvalidInputError, NotFoundError
from coen.heads.pool import Pool
from tests.samples import accuracy, as_files, data_of, digits, hurried, patches, write_folder

SCENES = ["sky", "pagoda", "trees", "petals"]


def bank_of(model):
    return StoredBank.from_files(model.store.files(model.store.version(None))).bank


def entry_labels(model):
    return {entry.id: entry.labels for entry in model.load()[1].pool.entries}


def test_a_new_domain_gets_an_enhanced_entry_and_a_known_one_joins(model, teach):
    first = teach(digits("0123", 30)).report
    assert (first.transfer.passed, first.trained_entry, first.enhancement) == (None, 1, None)

    new_domain = teach(patches(SCENES, 16)).report
    assert (new_domain.transfer.passed, new_domain.trained_entry) == (False, 2)
    assert (new_domain.enhancement.sources, new_domain.enhancement.weights) == ([1], [1])

    known = teach(digits("4567", 30)).report
    assert (known.transfer.passed, known.transfer.matched_entry) == (True, 1)
    assert (known.enhancement, known.trained_entry) == (None, None)
    assert known.transfer.key_distance < 1 < new_domain.transfer.key_distance
    # Guessing among the eight digits would cost log 8 = 2.1.
    assert known.transfer.pool_risk < known.transfer.fresh_risk < 1

    # More images of old labels go home, each to its own entry; a new label goes to its kind.
    teach(digits("0", 1, start=40) + patches(["sky"], 1, start=40))
    teach(digits("8", 3))
    assert entry_labels(model) == {1: list("012345678"), 2: sorted(SCENES)}

    unseen = digits("01234567", 20, start=100) + patches(SCENES, 8, start=20)
    assert accuracy(model.classify(data_of(unseen)), unseen) > 0.85
    assert len({version.files["prompts/1.safetensors"] for version in model.versions()}) == 1

    # Two entries are mixed here, and still no answer may depend on its batch.
    probes = random.Random(0).sample(data_of(unseen), 11)
    for together, probe in zip(model.classify(probes), probes, strict=True):
        (alone,) = model.classify(probe)
        assert alone.label == together.label
        assert alone.confidence == pytest.approx(together.confidence, abs=1e-4)


def test_a_model_can_start_from_one_image(model, teach):
    assert teach(digits("0", 1)).report.transfer.passed is None
    (only,) = model.classify(data_of(digits("7", 1)))
    assert (only.label, only.confidence, only.top) == ("0", 1, [("0", 1)])
    teach(patches(["sky"], 1))
    unseen = digits("0", 2, start=5) + patches(["sky"], 2, start=5)
    assert accuracy(model.classify(data_of(unseen)), unseen) == 1


def test_tiny_tasks_add_up_to_a_trained_prompt(model, teach):
    hurried(model)
    reports = [teach(digits(label, 10)).report for label in "0123"]
    assert [report.trained_entry for report in reports] == [None, None, None, 1]
    assert teach(digits("4", 3)).report.trained_entry is None
    assert teach(digits("5", 17)).report.trained_entry == 2  # The entry outgrew its prompt.
    assert entry_labels(model) == {2: list("012345")}
    bank = bank_of(model)
    assert len({example.sha256 for example in bank.examples}) == len(bank) == 60


def test_narrow_tasks_renew_their_prompt_until_a_wide_one_closes_the_entry(model, teach):
    hurried(model, min_images=12)
    for labels in ("01", "23"):
        teach(digits(labels, 6))
    assert entry_labels(model) == {2: list("0123")}
    teach(digits("0123", 4, start=6))
    (closed,) = entry_labels(model)
    teach(digits("01", 8, start=10))
    assert closed in entry_labels(model)
    assert len(bank_of(model)) == 56


@pytest.mark.parametrize(
    ("settings", "entries"),
    [
        ({"pool": "no-prompts"}, [0]),
        ({"pool": "one-prompt"}, [1]),
        ({"pool": "every-task"}, [1, 2]),
        ({"enhance": False}, [1, 2]),
    ],
)
def test_ablations(settings, entries, model, teach):
    hurried(model, min_images=6, **settings)
    teach(digits("01", 3))
    report = teach(patches(["sky", "trees"], 3)).report
    assert (list(entry_labels(model)), report.enhancement) == (entries, None)
    assert report.transfer.passed is (False if "enhance" in settings else None)


def test_a_large_task_takes_in_the_tiny_one_before_it(model, teach):
    hurried(model)
    teach(digits("01", 5))
    teach(digits("234", 20))
    assert entry_labels(model) == {1: list("01234")}


def test_a_task_past_the_token_cache_trains_on_a_sample_and_keeps_all(model, teach):
    hurried(model, token_cache_bytes=48 * 6 * 196 * 192 * 4)
    assert teach(digits("012", 50)).report.trained_entry == 1
    assert bank_of(model).entries.tolist() == [1] * 150


def test_an_image_counts_once_and_moves_when_relabelled(model, teach):
    images = digits("01", 3)
    teach(images)
    assert teach(images).report.already_held == 6
    report = teach([Labelled("2", image.data) for image in images[:3]]).report
    assert (report.images, report.relabelled, report.new_labels) == (3, 3, ["2"])
    model.rollback(3)  # The guard holds a task that empties a label.
    assert sorted(example.label for example in bank_of(model).examples) == list("111222")
    assert model.versions()[-1].labels == ["1", "2"]


def test_bad_files_are_skipped_and_listed(model, tmp_path):
    twice = digits("5", 1)[0].data
    extra = {"0/bad.png": b"x", "0/twin.png": twice, "1/twin.png": twice, "README": b"hi"}
    report = model.learn(write_folder(tmp_path / "t", as_files(digits("01", 3)) | extra)).report
    assert report.images == 6
    assert {item.name for item in report.skipped} == set(extra)


def test_a_mostly_unreadable_task_changes_nothing(model, teach):
    with pytest.raises(InvalidInputError, match="only 1 of 3 files"):
        teach([*digits("0", 1), Labelled("1", b"x"), Labelled("1", b"y")])
    assert (model.active, model.versions()) == (None, [])


def test_labels_stay_as_they_were_written(model, teach):
    labels = ["007", "7", "1e3", "None", "<b>x", "Größe 1"]
    teach(Labelled(label, x.data) for label, x in zip(labels, digits("012345", 1), strict=True))
    assert [p.label for p in model.classify(data_of(digits("012345", 1)))] == labels
    with pytest.raises(InvalidInputError, match="'None' and 'none'"):
        teach([Labelled("none", digits("9", 1)[0].data)])


def test_rollback_restores_answers_and_the_next_task_builds_on_it(model, teach, tmp_path, backbone):
    probes = data_of(digits("012", 2, start=50))
    with pytest.raises(NotFoundError, match="learnt nothing"):
        model.classify(probes)
    teach(digits("01", 4))
    before = model.classify(probes)
    teach(digits("2", 4))
    assert model.classify(probes) != before == model.classify(probes, version=1)

    assert model.rollback() == 1
    assert Model(tmp_path / "store", backbone=backbone).classify(probes) == before
    with pytest.raises(ConflictError, match="no parent"):
        model.rollback()
    with pytest.raises(NotFoundError, match="no version 9"):
        model.rollback(9)

    assert teach(digits("3", 4)).version == 3
    assert (model.versions()[2].parent, model.versions()[2].labels) == (1, ["0", "1", "3"])
    assert model.rollback(2) == model.active == 2


def test_a_task_overtaken_by_rollbacks_is_saved_but_not_activated(model, teach):
    teach(digits("0", 2))
    teach(digits("1", 2))

    def there_and_back(stage, share):
        model.rollback(1)
        model.rollback(2)

    result = teach(digits("2", 2), on_progress=there_and_back)
    assert (result.version, result.activated, model.active) == (3, False, 2)


def test_a_batch_is_routed_once(model, teach, monkeypatch):
    teach(digits("01", 2))
    routed, route = [], Pool.route
    monkeypatch.setattr(Pool, "route", lambda pool, x: routed.append(len(x)) or route(pool, x))
    model.classify(data_of(digits("01", 2, start=9)))
    assert routed == [4]


def test_an_image_that_cannot_be_classified_is_named(model, teach, tmp_path):
    teach(digits("0", 1))
    with pytest.raises(InvalidInputError, match="Image 1: Not an image"):
        model.classify([digits("0", 1)[0].data, b"junk"])
    with pytest.raises(InvalidInputError, match=r"absent\.png: .*No such file"):
        model.classify(tmp_path / "absent.png")


def test_progress_has_room_left_for_the_training_that_follows_the_reading(model, teach):
    shares = {}
    hurried(model)
    teach(digits("01", 20), on_progress=shares.__setitem__)
    assert shares["reading images"] < 0.7 < shares["training a prompt"]

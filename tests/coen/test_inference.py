"""Early exits, as a user of the library meets them."""

from dataclasses import replace

import pytest

from coen import Backbone, Edit, Model
from coen.backbone import forward
from coen.errors import InvalidInputError
from coen.inference import Request, predict
from coen.testset.store import KeptImages
from tests.samples import TINY, accuracy, data_of, digits, patches

PROBES = digits("01347", 40, start=100)


@pytest.fixture
def model(model_with_exits):
    return model_with_exits


@pytest.fixture
def finished(monkeypatch):
    """How many images of each batch take the whole pass."""
    counts, query = [], forward.PromptEncoder.query
    monkeypatch.setattr(
        forward.PromptEncoder, "query", lambda x, y, z: counts.append(len(y)) or query(x, y, z)
    )
    return counts


def leaver(model, finished):
    for image in PROBES:
        finished.clear()
        model.classify(image.data)
        if not finished:
            return image
    raise AssertionError("No image leaves early.")


def test_the_reported_share_leaves_and_no_answer_depends_on_its_batch(model, finished):
    together = model.classify(data_of(PROBES))
    (entry,) = model.report().assessment.pool
    assert 1 - sum(finished) / len(PROBES) == pytest.approx(entry.leaves_early, abs=0.15)
    assert entry.leaves_early > 0.5
    assert accuracy(together, PROBES) >= 0.97
    for image, answer in list(zip(PROBES, together, strict=True))[::8]:
        (alone,) = model.classify(image.data)
        assert dict(alone.top) == pytest.approx(dict(answer.top), abs=1e-4)


def test_another_domain_takes_the_whole_pass_and_is_unknown(model, finished):
    answers = model.classify(data_of(patches(["sky", "pagoda", "trees", "petals"], 2)))
    assert (sum(finished), all(x.unknown for x in answers)) == (8, True)


def test_a_correction_holds_for_an_image_that_left_early_in_any_precision(model, finished):
    image = leaver(model, finished)
    assert model.correct(image.data, "7").activated
    assert model.report().assessment.pool[0].leaves_early > 0.3
    exact = Backbone(TINY, device="cpu", precision="float32")
    for server in (model, Model(model.store.storage, backbone=exact)):
        (answer,) = server.classify(image.data)
        assert (answer.label, answer.familiarity) == ("7", 1)


def test_an_image_whose_best_label_is_ruled_out_goes_on(model, finished):
    image = leaver(model, finished)
    assert model.classify(image.data, labels=[image.label, "7"])[0].label == image.label
    assert not finished
    model.classify(image.data, labels=["4", "7"])
    assert finished == [1]


def test_the_test_set_and_accept_go_by_the_answers_that_are_served(model):
    probes = digits("01347", 60, start=100)
    model.add_test_images((x.data, x.label) for x in probes)
    model.update_settings(precision=0.95)
    answers = model.classify(data_of(probes))
    assert model.test_score().accuracy == pytest.approx(accuracy(answers, probes), abs=1e-4)
    kept = KeptImages(model.store).answers(model.versions()[0].task).by_image.values()
    served = sorted(x.confidence for x in answers)
    assert sorted(confidence for _, confidence in kept) == pytest.approx(served, abs=1e-3)
    accepted = [(x, image) for x, image in zip(answers, probes, strict=True) if x.accept]
    assert len(accepted) > 200
    assert accuracy(*zip(*accepted, strict=True)) >= 0.95


def test_neighbours_are_the_nearest_taught_images_and_change_no_answer(model, finished):
    images = data_of([leaver(model, finished), *digits("3", 1), *patches(["sky"], 1)])
    plain, explained = (model.classify(images, neighbours=count) for count in (0, 4))
    assert [replace(answer, neighbours=None) for answer in explained] == plain
    early, taught, foreign = (answer.neighbours for answer in explained)
    assert {x.label for x in early} == {plain[0].label}
    assert (taught[0].sha256, taught[0].similarity) == (plain[1].id, pytest.approx(1, abs=1e-3))
    assert [x.similarity for x in taught] == sorted((x.similarity for x in taught), reverse=True)
    assert foreign[0].similarity < early[-1].similarity
    with pytest.raises(InvalidInputError, match="from 0 to 100"):
        model.classify(images, neighbours=-1)


def test_two_versions_share_an_images_pass_and_answer_as_they_would_alone(model, finished):
    model.edit(Edit(drop_labels=["0", "1", "3"]))
    backbone, (early, late) = model.runtime.backbone, (model.load(n)[1] for n in (1, 2))
    assert early.exits.keys() > late.exits.keys()
    pixels = [backbone.decode(image.data) for image in PROBES[::20]]
    alone = [predict(backbone, [Request(x, own, 5) for x in pixels]) for own in (early, late)]
    finished.clear()
    together = predict(backbone, [Request(x, own, 5) for own in (early, late) for x in pixels])
    assert [dict(x.top) for x in together] == [
        pytest.approx(dict(x.top), abs=1e-5) for answers in alone for x in answers
    ]
    assert finished == [len(pixels)]

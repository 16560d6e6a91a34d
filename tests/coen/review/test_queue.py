"""The review queue, through the library."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.harness import Labelled
from coen import Edit, Model
from coen.errors import ConflictError, DamagedStoreError, InvalidInputError, NotFoundError
from coen.inference import image_id
from coen.review.ranking import usefulness
from tests.samples import data_of, digits, encode, patches, photo

NAMES = {"0": "zero", "1": "one", "7": "seven"}


def named(images):
    return [Labelled(NAMES[x.label], x.data) for x in images]


TRAFFIC = named(digits("017", 8, start=50))
TRUTH = {image_id(x.data): x.label for x in TRAFFIC}


@pytest.fixture
def model(storage, backbone):
    model = Model(storage, backbone=backbone, actor="ops")
    model.learn((x.data, x.label) for x in named(digits("01", 6)))
    return model


def fill(model, size=100, images=TRAFFIC):
    model.update_settings(review_queue=size)
    return model.classify(data_of(images), review=True)


def ids(model):
    return [item.id for item in model.review_queue().items]


def pictures(model):
    names = model.store.storage.files(f"{model.store.prefix}/review")
    return {name.removesuffix(".pixels") for name in names if name.endswith(".pixels")}


def test_a_near_copy_of_a_doubted_image_is_worth_less_than_a_surer_other_one():
    queries = torch.tensor([[1, 0, 0], [1, 0.05, 0], [0, 1, 0], [0, 0, 1]])
    worth = usefulness(torch.tensor([0.9, 0.8, 0.3, 0.01]), queries)
    assert worth.argsort(descending=True).tolist() == [0, 2, 3, 1]


def test_it_keeps_nothing_until_it_has_a_size_and_nothing_once_that_is_0(model):
    model.classify(data_of(TRAFFIC[:3]), review=True)
    assert (model.review_queue().size, pictures(model)) == (0, set())
    model.update_settings(review_queue=5)
    model.classify(data_of(TRAFFIC[:3]))
    assert not pictures(model)
    fill(model, 5)
    assert len(pictures(model)) == 5
    model.update_settings(review_queue=2)
    assert pictures(model) == set(ids(model)) and len(ids(model)) == 2
    model.update_settings(review_queue=0)
    assert not model.store.storage.files(f"{model.store.prefix}/review")


def test_it_holds_the_most_useful_as_they_were_answered_and_each_once(model):
    answers = {x.id: x for x in fill(model, 6)}
    model.classify(data_of(TRAFFIC), review=True)
    items = model.review_queue().items
    assert len({item.id for item in items}) == 6
    for item in items:
        assert (item.label, item.confidence) == (
            answers[item.id].label,
            answers[item.id].confidence,
        )
    assert sum(TRUTH[item.id] == "seven" for item in items) >= 4


def test_the_picture_is_what_the_backbone_saw_without_its_metadata(model):
    exif = Image.Exif()
    exif[0x010E] = "a private place"
    fill(model, images=[Labelled("", file := encode(photo(), "JPEG", exif=exif))])
    png = model.review_image(image_id(file))
    assert np.array_equal(Image.open(io.BytesIO(png)), model.runtime.backbone.decode(file))
    assert b"private" not in png
    for other in ("0" * 64, "../active.json", "index"):
        with pytest.raises(NotFoundError, match="does not hold"):
            model.review_image(other)


def test_an_image_that_a_person_has_seen_does_not_give_way(model):
    fill(model, 2, TRAFFIC[:2])
    seen, unseen = ids(model)[::-1]
    model.review_image(seen)
    model.classify(data_of(TRAFFIC[16:] + patches(["sky", "petals"], 1)), review=True)
    assert (seen in ids(model), unseen in ids(model)) == (True, False)


def test_one_review_makes_one_version_and_leaves_no_pixels_of_what_it_decided(model):
    fill(model)
    sevens = [key for key in ids(model) if TRUTH[key] == "seven"]
    unwanted = next(key for key in ids(model) if key not in sevens)
    result = model.review(dict.fromkeys(sevens[:6], "seven"), dismiss=[unwanted])
    assert (result.version, result.activated, result.report.images) == (2, True, 6)
    assert {x.sha256 for x in model.images(label="seven")} == set(sevens[:6])
    assert pictures(model) == TRUTH.keys() - {unwanted, *sevens[:6]}
    # The rest are now seen as the new version sees them.
    assert [x.label for x in model.review_queue().items if x.id in sevens] == ["seven"] * 2
    model.classify(data_of(TRAFFIC), review=True)
    assert set(ids(model)) == TRUTH.keys() - {unwanted, *sevens[:6]}
    assert model.review(dismiss=ids(model)[:1]) is None
    assert len(model.versions()) == 2


@pytest.mark.parametrize("going_live", ["rollback", "apply"])
def test_a_held_review_keeps_its_images_as_proposed_until_it_is_live(model, going_live):
    fill(model, 4)
    first = ids(model)[0]
    assert not model.review({first: TRUTH[first]}, activate=False).activated
    last = model.review_queue().items[-1]
    assert (last.id, last.proposed, last.proposed_by) == (first, TRUTH[first], "ops")
    model.update_settings(review_queue=1)
    assert pictures(model) == {first}
    model.rollback(2) if going_live == "rollback" else model.edit(Edit(apply_tasks=[2]))
    assert not pictures(model)


def test_a_bad_review_changes_nothing(model):
    fill(model, 4)
    a, b, *_ = before = ids(model)
    for labels, dismiss, error, message in [
        ({}, [], InvalidInputError, "is empty"),
        ({a: "zero"}, [a], InvalidInputError, "both labelled and dismissed"),
        ({a: "zero", "f" * 64: "one"}, [b], NotFoundError, "does not hold 1 image"),
        ({a: "zreo"}, [b], ConflictError, "Did you mean 'zero'"),
        ({a: " "}, [b], InvalidInputError, "is blank"),
    ]:
        with pytest.raises(error, match=message):
            model.review(labels, dismiss=dismiss)
    assert (ids(model), len(model.versions())) == (before, 1)
    assert model.review({a: "zreo"}, new_label=True, activate=False).report.new_labels == ["zreo"]


def test_test_images_and_taught_ones_never_enter(model):
    model.add_test_images((x.data, x.label) for x in TRAFFIC[:4])
    fill(model, images=TRAFFIC[:6] + named(digits("0", 2)))
    assert pictures(model) == {image_id(x.data) for x in TRAFFIC[4:6]}


def test_drop_purge_and_delete_cover_it(model):
    answers = fill(model)
    ones = {x.id for x in answers if x.label == "one"}
    secret = next(x.id for x in answers if x.label == "zero")
    model.edit(Edit(drop_images=[secret], drop_labels=["one"]), activate=False)
    assert pictures(model) == TRUTH.keys()
    model.rollback(2)
    assert set(ids(model)) == TRUTH.keys() - {secret, *ones}
    with pytest.raises(NotFoundError):
        model.review_image(secret)
    model.purge()
    assert pictures(model) == TRUTH.keys() - {secret, *ones}
    assert secret.encode() not in model.store.storage.read(f"{model.store.prefix}/review/index")
    model.classify(data_of(TRAFFIC), review=True)
    assert secret not in pictures(model)
    model.delete()
    assert not model.store.storage.files(f"{model.store.prefix}/review")


def test_a_damaged_queue_holds_up_no_learning_and_can_be_emptied(model):
    fill(model, 3)
    model.store.storage.write(f"{model.store.prefix}/review/index", b"damaged")
    with pytest.raises(DamagedStoreError, match="to 0"):
        model.review_queue()
    assert model.correct(TRAFFIC[0].data, "zero").activated
    model.update_settings(review_queue=0)
    assert not pictures(model)

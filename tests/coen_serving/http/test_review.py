"""The review queue and neighbours on a real server."""

import io

import pytest
from PIL import Image

from benchmarks.harness import wait_until
from coen.inference import image_id
from coen_client import ClientError
from tests.samples import data_of, digits, encode, photo

TRAFFIC = digits("017", 3, start=50)
TRUTH = {image_id(x.data): x.label for x in TRAFFIC}


def test_a_round_of_review_over_plain_http(taught, http):
    base = f"/v1/models/{taught.model}"
    taught.classify(digits("4", 1)[0].data)
    assert http.patch(f"{base}/settings", json={"review_queue": 50}).json()["review_queue"] == 50
    taught.classify(digits("5", 1)[0].data, review=False)
    results = [http.post(f"{base}/classify", content=x.data).json()["results"][0] for x in TRAFFIC]
    items = http.get(f"{base}/review").json()["items"]
    assert {(x["id"], x["label"], x["confidence"]) for x in items} == {
        (x["id"], x["label"], x["confidence"]) for x in results
    }
    picture = http.get(f"{base}/review/{items[0]['id']}/image")
    assert Image.open(io.BytesIO(picture.content)).size == (224, 224)

    unwanted, *rest = TRUTH
    decided = {"labels": {key: TRUTH[key] for key in rest}, "dismiss": [unwanted]}
    accepted, again = (http.post(f"{base}/review", json=decided) for _ in range(2))
    assert (accepted.status_code, again.status_code in (404, 409)) == (202, True)
    task = taught.wait(accepted.json()["id"])
    assert (task.kind, task.version, task.activated, task.report.images) == ("review", 2, True, 8)
    assert (taught.review_queue().items, taught.version().labels) == ([], ["0", "1", "7"])


def test_the_queue_is_saved_unasked_and_goes_with_its_model(taught, served_store):
    folder = served_store / "models" / taught.model / "review"
    taught.update_settings(review_queue=4)
    taught.classify(data_of(TRAFFIC))
    # A save can fall in the middle of the request, and then holds only its first images.
    wait_until(lambda: (folder / "index").exists() and len(list(folder.glob("*.pixels"))) == 4)
    task = taught.review(dismiss=[taught.review_queue().items[0].id])
    assert (task.state, task.version, len(list(folder.glob("*.pixels")))) == ("succeeded", None, 3)
    secret = taught.classify(digits("4", 1)[0].data).results[0].id
    taught.edit(drop_images=[secret])
    assert not (folder / f"{secret}.pixels").exists()
    taught.classify(data_of(digits("5", 2)))
    taught.delete()
    assert not list(folder.glob("*"))


def test_neighbours_come_on_request(taught):
    zero = digits("0", 1)[0].data
    assert taught.classify(zero).results[0].neighbours is None
    first, *others = taught.classify(zero, neighbours=100).results[0].neighbours
    assert (first.name, first.label, len(others)) == ("0/0", "0", 9)
    with pytest.raises(ClientError, match="neighbours"):
        taught.classify(zero, neighbours=101)


def test_a_thumbnail_is_made_of_any_format_that_is_read(http):
    made = http.post("/v1/models/any/thumbnail", content=encode(photo(), "HEIF"))
    assert Image.open(io.BytesIO(made.content)).format == "PNG"
    assert http.post("/v1/models/any/thumbnail", content=b"notes").status_code == 400

"""Reading options and dry runs, through HTTP and the client."""

import shutil

import pytest

from coen_client import ClientError, packing
from tests.samples import data_of, digits, write_folder

A, B, C = data_of(digits("012", 1))
TREE = {"Fruit/Apple/a.png": A, "Fruit/Pear/b.png": B, "Veg/Leek/c.png": C}


@pytest.mark.parametrize("part_bytes", [packing.PART_BYTES, 4096], ids=["whole", "in parts"])
def test_a_dry_run_says_what_learning_then_does_and_keeps_nothing(
    client, served_store, tmp_path, monkeypatch, part_bytes
):
    monkeypatch.setattr(packing, "PART_BYTES", part_bytes)
    more = {"Veg/Leek/copy.png": C, "Veg/Leek/cut.png": C[:60], ".old/d.png": A, ".env": b"secret"}
    folder = write_folder(tmp_path, TREE | more)
    assert b"secret" not in b"".join(packing.parts_of(folder))
    with pytest.raises(ClientError, match="`--level 1` for Fruit, Veg"):
        client.dry_run(folder)

    found = client.dry_run(folder, level=1)
    assert (found.images, found.labels) == (3, {"Fruit": 2, "Veg": 1})
    assert [x.name for x in found.skipped] == [".old", "Veg/Leek/copy.png", "Veg/Leek/cut.png"]
    assert client.model not in client.models()
    assert not [x for x in served_store.rglob("*") if client.model in x.parts and x.is_file()]

    report = client.learn(folder, level=1).report
    assert (report.reading.notes, report.reading.labels) == (found.notes, found.labels)
    assert report.skipped == found.skipped
    assert client.dry_run(folder).new_labels == []  # The model's labels now settle the level.


@pytest.mark.parametrize("packed", [False, True])
def test_a_label_file_from_outside_goes_with_the_images(client, tmp_path, packed):
    source = write_folder(tmp_path / "images", {"a.png": A, "b.png": B})
    source = shutil.make_archive(tmp_path / "images", "zip", source) if packed else source
    (sheet := tmp_path / "l.csv").write_text("file;p;q\na.png;é;1\nb.png;ü;2\n", "cp1252")
    options = {"labels_file": sheet, "label_column": "p", "encoding": "cp1252"}
    assert client.add_test_images(source, **options).test_set.reading.labels == {"é": 1, "ü": 1}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("level=0", "counts from 1"),
        ("level=1&label_column=x", "not from a label file"),
        ("encoding=klingon", "no encoding 'klingon'"),
        ("encoding=zlib", "no encoding 'zlib'"),
        ("dryrun=true", "Did you mean 'dry_run'"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(http, client, query, cause):
    response = http.post(f"/v1/models/{client.model}/tasks?{query}", content=b"")
    assert (response.status_code, cause in response.json()["error"]) == (400, True)

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.harness import as_tar
from coen import Backbone, Model
from coen.store import open_storage
from coen_serving.http.keys import read_keys
from coen_serving.workspace import Workspace
from tests.samples import TINY, encode, photo
from tests.stores.write import stripes
from tests.stores.write_models import PROBES
from tests.working import drain_queue


@pytest.mark.parametrize("name", ["format-1.zip"])
def test_a_released_store_opens_whole_and_goes_on(name, tmp_path, backbone):
    shutil.unpack_archive(Path(__file__).with_name(name), tmp_path)
    workspace = Workspace(open_storage(tmp_path / "store"), backbone)
    model, probes = workspace.model("m"), sorted(tmp_path.glob("probe-*.png"))

    assert (model.active, [version.version for version in model.versions()]) == (3, [1, 3, 4, 5])
    for version, answers in json.loads((tmp_path / "answers.json").read_text()).items():
        predictions = model.classify(probes, version=int(version))
        for prediction, expected in zip(predictions, answers, strict=True):
            assert dict(prediction.top) == pytest.approx(expected, abs=0.05)  # In any precision.
    assert (len(model.images()), len(model.history())) == (45, 11)
    assert [(key.name, key.models) for key in read_keys(workspace.storage)] == [("writer", ["m"])]

    drain_queue(workspace)
    assert [task.version for task in workspace.queue.tasks("m")] == [1, 2, 3, 4, 5, 6]
    assert model.report().new_labels == ["20°"]
    model.rollback(4)
    assert model.purge() == [3, 6]


@pytest.mark.parametrize("recipe", ["coen", "dualprompt"])
@pytest.mark.parametrize("name", ["format-1-models.zip", "format-2-models.zip"])
def test_released_models_and_exports_answer_alike_and_learn_on(name, recipe, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(name), tmp_path)
    exact = Backbone(TINY, device="cpu", precision="float32")
    stored, imported = (Model(tmp_path / "store", x, backbone=exact) for x in (recipe, "imported"))
    imported.import_version(tmp_path / f"{recipe}.coen")
    assert imported.images() == stored.images()
    answers = json.loads((tmp_path / "answers.json").read_text())[recipe]
    (task := tmp_path / "task.tar").write_bytes(as_tar(stripes([20, 135], 1)))

    for model in (stored, imported):
        for prediction, (top, familiarity) in zip(model.classify(PROBES), answers, strict=True):
            assert dict(prediction.top) == pytest.approx(top, abs=1e-3)
            assert prediction.familiarity == pytest.approx(familiarity, abs=1e-3)
        before = model.versions()[-1]
        assert model.learn(task).activated
        after = model.versions()[-1]
        assert after.labels == sorted([*before.labels, "20°", "135°"])
        if recipe == "coen":
            assert model.classify(PROBES[0])[0].label == "odd"
            assert "experts/1.json" not in after.files


def test_a_released_model_keeps_its_preprocessing_as_it_learns(tmp_path, backbone, client):
    shutil.unpack_archive(Path(__file__).with_name("format-2-models.zip"), tmp_path)
    old, new = (Model(tmp_path / "store", name, backbone=backbone) for name in ("coen", "new"))
    grey = np.asarray(photo().convert("L"), np.uint16)
    twelve_bits, dark, whole = (
        encode(Image.fromarray(x))
        for x in (grey * 16, (grey // 16).astype(np.uint8), grey.astype(np.uint8))
    )
    for model, seen_as in ((old, dark), (new, whole)):
        report = model.learn(
            [(twelve_bits, "view"), *((x.data, x.label) for x in stripes([20], 2))]
        ).report
        assert ("keeps the preprocessing" in report.reading.notes[-1]) == (model is old)
        wide, narrow = (dict(x.top) for x in model.classify([twelve_bits, seen_as]))
        assert wide == pytest.approx(narrow, abs=1e-4)
        assert model.classify(seen_as)[0].familiarity == 1  # It is the taught image.

    old.export_version(tmp_path / "old.coen")
    client.import_version(tmp_path / "old.coen")
    served = client.classify([twelve_bits, dark, whole]).results
    assert served[0].top == served[1].top != served[2].top

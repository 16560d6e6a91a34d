import json
import shutil
from pathlib import Path

import pytest

from coen.store import open_storage
from coen_serving.keys import read_keys
from coen_serving.workspace import Workspace
from tests.working import work_off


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

    work_off(workspace)
    assert [task.version for task in workspace.journal.tasks("m")] == [1, 2, 3, 4, 5, 6]
    assert model.report().new_labels == ["20°"]
    model.rollback(4)
    assert model.purge() == [3, 6]

"""ONNX files under ONNX Runtime, against the library's own answers."""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from coen import Backbone, Model
from coen.embeddings.bank import EmbeddingBank
from coen.errors import CoenError, ConflictError, InvalidInputError
from coen.export.heads import traceable_pool
from coen.heads import subspace_fitting, subspaces
from coen.heads.kernel import KernelHead
from coen.heads.predictor import PoolPredictor
from tests.points import fitted, held, points
from tests.samples import TINY, data_of, digits, hurried, patches
from tests.stores import write
from tests.stores.write_models import PROBES


def check_agreement(model, file, images):
    model.export_version(file)
    session = onnxruntime.InferenceSession(file)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    pixels = np.stack([model.runtime.backbone.decode(image) for image in images])
    probabilities, unknown = session.run(["probabilities", "unknown"], {"images": pixels})
    answers = model.classify(images, top_k=len(labels))
    expected = [[dict(answer.top)[label] for label in labels] for answer in answers]
    np.testing.assert_allclose(probabilities, expected, atol=3e-3)
    assert unknown.tolist() == [answer.unknown for answer in answers]
    alone = session.run(["probabilities"], {"images": pixels[:1]})[0]
    np.testing.assert_allclose(alone, probabilities[:1], atol=1e-3)
    return answers


@pytest.mark.slow
def test_every_part_of_a_version_is_in_the_file(store_with_exits, tmp_path, monkeypatch):
    monkeypatch.setattr(subspace_fitting, "MIN_IMAGES", 40)
    monkeypatch.setattr(subspaces, "RANK", 8)
    exact = Backbone(TINY, device="cpu", precision="float32")
    model = Model(shutil.copytree(store_with_exits, tmp_path / "store"), backbone=exact)
    hurried(model, min_images=100)  # So that these join, and any two labels have 128 neighbours.
    model.learn((x.data, x.label) for x in digits("01347", 10, start=60))
    hurried(model, pool="every-task")
    model.learn((x.data, x.label) for x in patches(["sky", "trees"], 20))
    model.learn((x.data, x.label) for x in patches(["petals"], 3))
    probes = data_of(
        digits("0123456789", 6, start=100) + patches(["sky", "pagoda", "petals"], 3, 30)
    )
    model.correct(probes[0], "zéro")
    _, predictor = model.load()
    assert predictor.exits
    assert [x is not None for x in predictor.pool.prompts.values()] == [False, True, True]
    assert any(entry.local_ridge for entry in predictor.pool.entries)

    answers = check_agreement(model, file := tmp_path / "model.ONNX", probes)
    assert (answers[0].label, {answer.unknown for answer in answers}) == ("zéro", {True, False})
    onnx.checker.check_model(graph := onnx.load(file))
    assert onnx.TensorProto.DOUBLE not in {x.data_type for x in graph.graph.initializer}
    for private in (sys.prefix, str(Path(__file__).parents[3]), str(tmp_path)):
        assert private.encode() not in file.read_bytes()


@pytest.mark.slow
def test_a_kernel_head_of_format_1_is_in_the_file(tmp_path):
    shutil.unpack_archive(Path(write.__file__).with_name("format-1-models.zip"), tmp_path)
    exact = Backbone(TINY, device="cpu", precision="float32")
    model = Model(tmp_path / "store", "coen", backbone=exact)
    assert any(isinstance(x.second_head, KernelHead) for x in model.load()[1].pool.entries)
    check_agreement(model, tmp_path / "m.onnx", PROBES + data_of(write.stripes([30, 45, 60], 2)))


def test_the_heads_of_large_labels_answer_alike_in_whole_batches(monkeypatch):
    monkeypatch.setattr(subspaces, "RANK", 8)
    sizes = {"a": 110, "b": 150, "c": 130, "d": 200, "small": 9}
    files = fitted(EmbeddingBank.join([held(x, points(x, n, spread=4)) for x, n in sizes.items()]))
    x = torch.cat([points(label, 40, "new", spread=4) for label in sizes])
    (served,) = PoolPredictor.from_files(files).pool.entries
    (traced,) = traceable_pool(PoolPredictor.from_files(files, torch.float32).pool).entries
    expected = served.probabilities(x)
    assert (expected - served.head.probabilities(x)).abs().max() > 0.1
    torch.testing.assert_close(traced.probabilities(x), expected.float(), atol=1e-3, rtol=0)


def test_what_cannot_be_converted_is_refused_and_leaves_the_file(model, teach, tmp_path):
    (file := tmp_path / "m.onnx").write_text("earlier")
    teach(digits("01", 2), recipe="nearest-mean")
    with pytest.raises(ConflictError, match="recipe 'nearest-mean'"):
        model.export_version(file)
    with pytest.raises(InvalidInputError, match="no format 'tflite'"):
        model.export_version(io.BytesIO(), format="tflite")
    assert file.read_text() == "earlier"


@pytest.mark.slow
def test_a_conversion_that_fails_names_its_cause(model, teach, tmp_path, monkeypatch):
    teach(digits("01", 2))
    monkeypatch.setattr(model.runtime.backbone, "weights", tmp_path / "gone.safetensors")
    with pytest.raises(CoenError, match=r"could not be converted.*gone\.safetensors"):
        model.export_version(tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()

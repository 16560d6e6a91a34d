"""A server's answers, beside those of the file that it exports."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from tests.samples import data_of, digits


@pytest.mark.slow
def test_the_onnx_file_agrees_with_a_server_under_load(
    model_with_exits, client, backbone, tmp_path
):
    model_with_exits.export_version(tmp_path / "v.coen")
    client.import_version(tmp_path / "v.coen")
    images = data_of(digits("01347", 20, start=100))
    with ThreadPoolExecutor(17) as pool:
        exporting = pool.submit(client.export_version, tmp_path / "v.onnx")
        served = [answer.results[0] for answer in pool.map(client.classify, images)]
    assert exporting.result() == 1
    expected = [answer.confidence for answer in model_with_exits.classify(images)]
    assert [answer.confidence for answer in served] == pytest.approx(expected, abs=1e-3)

    session = onnxruntime.InferenceSession(tmp_path / "v.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    pixels = np.stack(list(map(backbone.decode, images)))
    best = session.run(["probabilities"], {"images": pixels})[0].argmax(1)
    assert np.mean([labels[n] == x.label for n, x in zip(best, served, strict=True)]) >= 0.98


def test_an_unknown_format_or_version_is_refused(taught, http):
    path = f"/v1/models/{taught.model}/versions"
    refused = http.get(f"{path}/1/export?format=tflite")
    assert (refused.status_code, "'onnx'" in refused.json()["error"]) == (400, True)
    assert http.get(f"{path}/2/export?format=onnx").status_code == 404

"""The Open Inference Protocol, with Triton's own client."""

import base64
import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from benchmarks.harness import as_tar
from tests.samples import data_of, digits

IMAGES = data_of(digits("01", 2, start=50))


@pytest.fixture
def remote(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as remote:
        yield remote


def tensor(images, binary=True, shape=(-1,)):
    values = np.array([x if binary else base64.b64encode(x) for x in images], object).reshape(shape)
    return triton.InferInput("image", values.shape, "BYTES").set_data_from_numpy(values, binary)


def test_health_and_metadata(remote, taught):
    assert remote.is_server_live()
    assert remote.is_server_ready()
    assert remote.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert remote.is_model_ready(taught.model, "1")
    assert not remote.is_model_ready(taught.model, "2")
    assert not remote.is_model_ready("absent")
    assert remote.get_model_metadata(taught.model)["versions"] == ["1"]


@pytest.mark.parametrize("binary", [True, False])
def test_answers_equal_those_of_the_native_route(remote, taught, binary):
    taught.edit(rename={"1": "один"})
    native = taught.classify(IMAGES).results
    outputs = [triton.InferRequestedOutput(n, binary) for n in ("unknown", "label", "confidence")]
    result = remote.infer(taught.model, [tensor(IMAGES, binary)], outputs=outputs, request_id="7")
    labels = [x.decode() if binary else x for x in result.as_numpy("label")]
    assert labels == [x.label for x in native] == ["0", "0", "один", "один"]
    assert result.as_numpy("confidence") == pytest.approx([x.confidence for x in native], abs=1e-4)
    assert result.as_numpy("unknown").tolist() == [x.unknown for x in native]
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", "2")


def test_a_version_can_be_named_and_a_bad_image_is(remote, taught):
    taught.learn(as_tar(digits("2", 1)))
    result = remote.infer(taught.model, [tensor(IMAGES, shape=(-1, 1))], model_version="1")
    assert result.get_response()["model_version"] == "1"
    assert result.as_numpy("label").tolist() == [b"0", b"0", b"1", b"1"]
    with pytest.raises(InferenceServerException, match="Image 1: Not an image"):
        remote.infer(taught.model, [tensor([IMAGES[0], b"junk"])])


@pytest.mark.parametrize(
    ("declared", "after", "cause"),
    [(-1, b"", "binary_data_size"), (None, b"", "binary_data_size"), (2, b"xy", "cut short")],
)
def test_binary_data_must_have_its_stated_size(http, taught, declared, after, cause):
    binary = struct.pack("<I", len(IMAGES[0])) + IMAGES[0]
    parameters = {"binary_data_size": len(binary) + declared} if declared else {}
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": parameters}
    header = json.dumps({"inputs": [image]}).encode()
    response = http.post(
        f"/v2/models/{taught.model}/infer",
        content=header + binary + after,
        headers={"Inference-Header-Content-Length": str(len(header))},
    )
    assert (response.status_code, cause in response.json()["error"]) == (400, True)

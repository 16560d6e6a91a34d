import os
import shutil
import uuid

import pytest

from benchmarks.harness import as_tar, coen_server, http_client
from benchmarks.s3_server import BUCKET, s3_server
from coen import Backbone, Model
from coen.store import open_storage
from coen_client import Client
from tests.samples import TINY, digits, hurried

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its makers by default.


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests marked `slow`.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("slow")])
        items[:] = [x for x in items if not x.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def backbone():
    return Backbone(TINY)


@pytest.fixture
def model(tmp_path, backbone):
    return Model(tmp_path / "store", backbone=backbone)


@pytest.fixture
def teach(model, tmp_path):
    def teach(images, **options):
        archive = tmp_path / "task.tar"
        archive.write_bytes(as_tar(images))
        return model.learn(archive, **options)

    return teach


@pytest.fixture(scope="session")
def s3():
    if not shutil.which("weed"):
        pytest.skip("S3 is not tested: SeaweedFS's `weed` is not on the PATH.")
    with s3_server():
        yield


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def storage(request, tmp_path):
    if request.param == "folder":
        return open_storage(tmp_path / "store")
    request.getfixturevalue("s3")
    return open_storage(f"s3://{BUCKET}/{uuid.uuid4().hex}")


@pytest.fixture(scope="session")
def served_store(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="session")
def server(served_store):
    """One real server for all the tests that do not stop it. Each uses a model of its own."""
    with coen_server("--backbone", TINY, store=served_store) as running:
        yield running


@pytest.fixture
def http(server):
    with http_client(server) as http:
        yield http


@pytest.fixture
def client(server):
    with Client(server.url, f"m-{uuid.uuid4().hex[:8]}", retries=0) as client:
        yield client


@pytest.fixture
def taught(client):
    """A client whose model knows 0 and 1."""
    client.learn(as_tar(digits("01", 5)))
    return client


@pytest.fixture(scope="session")
def store_with_exits(tmp_path_factory, backbone):
    """A store of digits whose entry has earned exits. Copy it to change it."""
    model = Model(store := tmp_path_factory.mktemp("exits"), backbone=backbone)
    hurried(model)
    model.learn((x.data, x.label) for x in digits("01347", 60))
    return store


@pytest.fixture
def model_with_exits(store_with_exits, tmp_path, backbone):
    return Model(shutil.copytree(store_with_exits, tmp_path / "with exits"), backbone=backbone)

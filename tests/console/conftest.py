"""The console in Chromium and Firefox, through a faulty network, against a real server."""

import uuid

import pytest

from benchmarks.harness import Labelled, as_tar, coen_server
from coen.store import open_storage
from coen_client import Client
from coen_serving.http.keys import add_key
from tests.console import browser
from tests.console.network import Network
from tests.samples import TINY, digits

NAMES = {"0": "zero", "1": "one", "4": "four", "7": "seven"}


def named(labels, count, start=0):
    return [Labelled(NAMES[x.label], x.data) for x in digits(labels, count, start)]


@pytest.fixture(scope="package")
def keyed(tmp_path_factory):
    storage = open_storage(store := tmp_path_factory.mktemp("console"))
    keys = {
        right: add_key(storage, f"{right}-key", right)
        for right in ("classify", "propose", "change")
    }
    keys["own"] = add_key(storage, "own-key", "change", ["own"])
    # The page is under test, so the ViT may as well be quick.
    with coen_server("--backbone", TINY, "--image-size", 96, store=store) as server:
        yield server.url, keys


@pytest.fixture
def keys(keyed):
    return keyed[1]


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="package", params=["chromium", "firefox"])
def driver(request, downloads):
    with browser.start(request.param, downloads) as driver:
        yield driver


@pytest.fixture
def network(driver, keyed):
    with Network(keyed[0]) as network:
        yield network
        network.shutdown()
    assert network.troubles == []


@pytest.fixture
def new_model(keyed):
    """Returns the client of a new model, which has been taught each of the tasks."""

    def new_model(*tasks):
        client = Client(keyed[0], f"m{uuid.uuid4().hex[:6]}", key=keyed[1]["change"])
        for task in tasks:
            client.learn(as_tar(task))
        return client

    return new_model


@pytest.fixture
def visit(driver, network, keys):
    """Opens a model's screen. Each test's network has a port, and so a storage, of its own."""
    tab = browser.Tab(driver, network.url)

    def visit(client, screen, key="change", size=(1280, 900)):
        driver.get(f"{network.url}/?model={client.model}&screen={screen}")
        tab.resize(*size)
        tab.sign_in(keys[key])
        return tab

    home = driver.current_window_handle
    driver.switch_to.new_window("tab")
    yield visit
    driver.close()
    driver.switch_to.window(home)

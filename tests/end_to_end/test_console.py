"""The web console in headless Chromium, against a real server."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.harness import Labelled, as_tar, coen_server
from coen.store import open_storage
from coen_client import Client
from coen_serving.http.keys import add_key
from tests.samples import TINY, as_files, digits, write_folder

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> é"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("The console is not tested: put chromium on the PATH, or its path in CHROMIUM.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def keyed(browser, tmp_path_factory):
    key = add_key(open_storage(store := tmp_path_factory.mktemp("console")), "ops", "change")
    with coen_server("--backbone", TINY, store=store) as server:
        yield server.url, key


@pytest.fixture
def visit(browser, keyed):
    url, key = keyed
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("dialog", troubles.append)
    page.on("request", lambda x: url in x.url or troubles.append(x.url))

    def visit(model):
        page.goto(f"{url}/?model={model}")
        page.get_by_label("API key").first.wait_for()
        page.keyboard.type(f"{key}\n")
        return page, Client(url, model, key=key)

    yield visit
    page.close()
    assert troubles == []


def drop(page, zone, paths):
    """As the operating system does, so that folders arrive as folders."""
    page.locator(zone).scroll_into_view_if_needed()
    box, session = page.locator(zone).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        at = {"x": box["x"] + 20, "y": box["y"] + 20}
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **at})


def test_an_upload_with_several_readings_is_asked_about_and_previewed(visit, tmp_path):
    page, client = visit("nested")
    names = [".22/a/0.png", ".22/b/1.png", "9mm/c/2.png", "9mm/.old/3.png"]
    files = {name: x.data for name, x in zip(names, digits("01", 2), strict=True)}
    folders = list(write_folder(tmp_path / "task", files).iterdir())
    drop(page, "#teach-drop", folders)
    expect(page.locator("body")).to_contain_text("more than one level could be the labels")

    page.get_by_text("If it can be read in several ways").click()
    page.get_by_label("--level").fill("1")
    page.get_by_label("Only show how it would be read").check()
    drop(page, "#teach-drop", folders)
    expect(page.locator("#tasks")).to_contain_text(".22/a/0.png is '.22'")
    expect(page.locator("#tasks")).to_contain_text("Skipped .old")
    assert client.model not in client.models()

    page.get_by_label("Only show how it would be read").uncheck()
    drop(page, "#teach-drop", folders)
    expect(page.locator("#tasks")).to_contain_text("went live as v1")
    assert client.version().labels == [".22", "9mm"]


def test_a_newcomer_teaches_classifies_corrects_and_rolls_back(visit, tmp_path):
    page, client = visit("first")
    expect(page.get_by_text("Teach this model its first labels")).to_be_visible()

    images = digits("0", 110) + [Labelled(MARKUP, x.data) for x in digits("1", 10)]
    drop(page, "#teach-drop", write_folder(tmp_path / "task", as_files(images)).iterdir())
    expect(page.get_by_role("progressbar")).to_be_attached()
    expect(page.locator("#tasks")).to_contain_text("went live as v1")
    expect(page.locator("#report")).to_contain_text(MARKUP)
    expect(page.locator("#report")).to_contain_text("Entry 1 was trained")
    assert (client.version().images, client.version().labels) == (120, ["0", MARKUP])

    files = {"a.png": digits("0", 1, start=150)[0].data, "b.txt": b"notes"}
    drop(page, "#classify-drop", sorted(write_folder(tmp_path / "ask", files).iterdir()))
    expect(page.locator("#answers .label")).to_have_text("0")
    expect(page.locator("#answers")).to_contain_text("Not an image")
    page.locator("#answers").get_by_role("button", name=MARKUP).click()
    expect(page.locator("#answers .label")).to_have_text(MARKUP)

    page.get_by_role("button", name="Roll back: version 1").click()
    expect(page.locator("#version-1")).to_contain_text("live")
    assert client.versions().active == 1
    page.get_by_text("History").click()
    expect(page.locator("#history tbody tr").first).to_contain_text("rollbackv1ops")


def test_it_works_by_keyboard_at_phone_width_and_shows_refusals(visit, tmp_path):
    page, client = visit("second")
    page.set_viewport_size({"width": 360, "height": 740})
    client.learn(as_tar(digits("01", 8)))
    client.learn(as_tar(Labelled("10"[int(x.label)], x.data) for x in digits("01", 8, start=20)))
    page.reload()
    expect(page.locator("#version-2")).to_contain_text("held")

    def tab_to(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent").startswith(text):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {text}.")

    with page.expect_file_chooser() as chooser:
        tab_to("Choose an archive")
    chooser.value.set_files(write_folder(tmp_path, {"x.zip": b"junk"}) / "x.zip")
    expect(page.get_by_role("alert")).to_contain_text("not a whole zip or tar")

    tab_to("v2")
    expect(page.locator("#report")).to_contain_text("It damages old labels")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    tab_to("Activate")
    expect(page.locator("#version-2")).to_contain_text("live")


def test_it_asks_before_a_misspelt_label_is_added(visit, tmp_path):
    page, client = visit("typo")
    client.learn(as_tar(Labelled(["zero", "one"][int(x)], y) for x, y in digits("01", 3)))
    page.reload()
    expect(page.locator("#report")).to_contain_text("zero")
    (image := tmp_path / "a.png").write_bytes(digits("0", 1, start=50)[0].data)
    drop(page, "#classify-drop", [image])
    other = page.get_by_label("The right label for a.png")
    other.fill("zreo")
    page.evaluate("() => { window.confirm = () => false }")
    other.press("Enter")
    expect(page.locator("#alert")).to_contain_text("Did you mean 'zero'?")
    assert client.version().labels == ["one", "zero"]
    page.evaluate("() => { window.confirm = () => true }")
    other.press("Enter")
    expect(page.locator("#answers .label")).to_have_text("zreo")

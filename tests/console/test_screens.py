"""Each screen, used as a person would."""

import csv
import io
import time

import pytest
from selenium.webdriver import ActionChains, Keys

from benchmarks.harness import Labelled, as_tar, wait_until
from coen.inference import image_id
from coen.spreadsheet import quoted
from coen_client import Client
from tests.console.conftest import NAMES, named
from tests.samples import as_files, data_of, digits, encode, photo, write_folder

pytestmark = pytest.mark.slow

FIRST, SECOND = named("01", 4), named("7", 4)
MARKUP = "<img src=x onerror=alert(1)> é"


@pytest.fixture
def archive(tmp_path):
    return lambda images, name="t.tar": write_folder(tmp_path, {name: as_tar(images)}) / name


def is_focus_kept(tab):
    return tab.run("return document.activeElement !== document.body")


def test_a_newcomer_teaches_classifies_corrects_and_rolls_back(visit, new_model, archive, tmp_path):
    tab = visit(client := new_model(), "classify")
    tab.sees("Teach this model its first labels")
    tab.pick("Choose an archive", write_folder(tmp_path, {"x.zip": b"junk"}) / "x.zip")
    tab.sees("not a whole zip or tar", "[role=alert]")
    tab.pick(
        "Choose an archive",
        archive(digits("0", 5) + [Labelled(MARKUP, x.data) for x in digits("1", 5)]),
    )
    tab.sees(f"{MARKUP} new\t5", ".draft")
    assert client.model not in client.models()
    tab.press("Teach 10 images")
    tab.sees("went live as v1")

    tab.press("Classify")
    tab.press("Name the taught images that each is most like")
    files = {"a.png": digits("0", 1, start=150)[0].data, "b.txt": b"notes"}
    tab.pick("Choose images", *sorted(write_folder(tmp_path / "ask", files).iterdir()))
    tab.sees("Not an image")
    assert (tab.text("#answers .label"), "Like 0/" in tab.text()) == ("0", True)
    tab.press(MARKUP)
    tab.sees(MARKUP, "#answers .label")

    tab.press("Versions")
    tab.sees(MARKUP, "#report")
    tab.press("Version 1")
    tab.press("Roll back to v1")
    tab.sees("live", "#version-1")
    assert client.versions().active == 1
    tab.press("History")
    tab.sees("rollback\tv1\tchange-key")


def test_dropped_folders_with_several_readings_are_asked_about(visit, new_model, driver, tmp_path):
    if driver.name != "chrome":
        pytest.skip("Only Chromium can be made to drop folders as the system does.")
    tab = visit(client := new_model(), "teach")
    names = [".22/a/0.png", ".22/b/1.png", "9mm/c/2.png", "9mm/.old/3.png"]
    files = {name: x.data for name, x in zip(names, digits("01", 2), strict=True)}
    folders = list(map(str, write_folder(tmp_path / "task", files).iterdir()))
    tab.control("Choose a folder")
    box, data = tab.box("#tasks-drop"), {"items": [], "files": folders, "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        at = {"x": box["x"] + 20, "y": box["y"] + 20}
        driver.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "data": data, **at})
    tab.sees("more than one level could be the labels")
    tab.fill("--level", "1\t")
    tab.sees(".22/a/0.png is '.22'")
    tab.sees("Skipped .old")
    tab.press("Teach 3 images")
    tab.sees("went live as v1")
    assert client.version().labels == [".22", "9mm"]


def test_a_late_dry_run_does_not_describe_the_next_upload(visit, network, new_model, archive):
    tab = visit(client := new_model(), "teach")
    with network.fault("POST .*dry_run", "hold", times=1) as held:
        tab.pick("Choose an archive", archive(named("47", 2), "first.tar"))
        held.wait()
        tab.pick("Choose an archive", archive(FIRST, "second.tar"))
        tab.control("Teach 8 images")
    time.sleep(0.5)
    tab.press("Teach 8 images")
    tab.sees("went live as v1")
    assert client.version().labels == ["one", "zero"]


def test_200_files_have_names_a_count_thumbnails_and_a_csv(
    visit, network, new_model, tmp_path, downloads
):
    tab = visit(client := new_model(FIRST), "classify")
    odd = ["=1+1", "007", "12", "mar-1", "TRUE", "'90s", "'-x", 'a,"b"', "3:30 pm", "é"]
    files = {f"a.{kind.lower()}": encode(photo(), kind) for kind in ("HEIF", "TIFF")}
    files |= dict(
        zip(odd + [f"{n}.png" for n in range(187)], data_of(digits("01", 99)), strict=False)
    )
    write_folder(tmp_path, files := files | {"notes.txt": b"notes"})
    with network.fault("POST .*/classify", "fail", times=1):
        tab.pick("Choose images", *(tmp_path / name for name in files))
        tab.sees("200 files: 200 not answered")
    tab.press("Ask again")
    tab.sees("200 files: 199 answered, 1 unreadable")
    assert tab.text("#answers .name").splitlines() == list(files)[:10]
    widths = (
        "return [...document.querySelectorAll('#answers img')].filter((x) => x.naturalWidth).length"
    )
    tab.until(lambda: tab.run(widths) == 10)
    tab.choose("Which files to list", "unreadable")
    assert tab.text("#answers .name") == "notes.txt"

    tab.press("Save as CSV")
    wait_until(
        lambda: (file := downloads / f"{client.model}-answers.csv").exists() and file.stat().st_size
    )
    text = (downloads / f"{client.model}-answers.csv").read_text("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["file"] for row in rows] == list(map(quoted, files))
    (expected,) = client.classify(files["0.png"]).results
    assert (rows[12]["label"], float(rows[12]["confidence"])) == (
        expected.label,
        pytest.approx(expected.confidence, abs=1e-4),
    )


@pytest.fixture
def sixty(keyed):
    """The model is made once, and put back to version 60 for each test."""
    client = Client(keyed[0], "sixty", key=keyed[1]["change"])
    if client.model not in client.models():
        client.learn(as_tar(named("01", 3)))
        for number in range(59):
            client.edit(rename={f"zero {number - 1}" if number else "zero": f"zero {number}"})
    client.rollback(60)
    return client


def test_60_versions_bury_nothing_at_phone_width_and_no_screen_overflows(visit, sixty):
    tab = visit(sixty, "versions", size=(360, 740))
    tab.sees("Labels, weakest first")
    assert tab.box("#report .figures")["top"] < 740
    for screen in tab.text("nav a").split():
        tab.press(screen)
        tab.loses("Loading…")
        assert tab.run("return document.documentElement.scrollWidth") <= 360, screen


def test_the_keyboard_alone_reaches_everything_soon_and_keeps_its_place(visit, sixty, tmp_path):
    tab = visit(sixty, "classify")
    assert tab.tab_to("Versions") < 10
    tab.type(Keys.ENTER)
    assert tab.tab_to("Version 60") < 6
    tab.type(Keys.DOWN * 2)
    assert tab.tab_to("Roll back to v58") == 1
    tab.type(Keys.ENTER, Keys.ENTER)
    tab.sees("live", "#version-58")
    assert (is_focus_kept(tab), tab.tab_to("Export v58")) == (True, 1)

    tab.press("Classify")
    tab.pick("Choose images", *write_folder(tmp_path, as_files(digits("0", 40, 50))).rglob("*.png"))
    tab.sees("40 answered")
    last = tab.text("#answers .name").splitlines()[-1]
    assert tab.tab_to(f"The right label for {last}") < 40
    tab.type("one\n")
    tab.sees("went live")
    tab.until(lambda: tab.text("#answers .label").endswith("one"))
    assert tab.run("return document.activeElement.closest('#answers li')?.innerText").startswith(
        last
    )


def label_by_keyboard(tab, truth, count):
    """Presses the number of each right label, or else types it. Returns what it was shown."""
    shown = []
    showing = "return document.querySelector('.large:has(img)')?.dataset.id"
    for _ in range(count):
        shown.append(key := tab.until(lambda: (x := tab.run(showing)) not in shown and x))
        choices = tab.text("button.choice .grow").splitlines()
        tab.type(
            str(choices.index(truth[key]) + 1) if truth[key] in choices else f"/{truth[key]}\n"
        )
    return shown


def test_a_review_by_keyboard_makes_one_version_and_outlasts_a_failure(visit, network, new_model):
    tab = visit(client := new_model(FIRST), "classify")
    tab.press("Review")
    tab.press("Turn the queue on")
    tab.sees("The queue is empty.")
    traffic = named("017", 5, 50)
    truth = {image_id(x.data): x.label for x in traffic}
    client.classify(data_of(traffic))
    with network.fault("GET .*/image", "hold") as held:
        held.wait()
        tab.run("document.getElementById('stage').focus()")
        tab.type("1")
        assert "0 labelled" in tab.text()  # The picture had not arrived.
    tab.until(lambda: tab.run("return document.querySelector('.large img')"))
    tab.type("x", Keys.BACKSPACE)
    shown = label_by_keyboard(tab, truth, 10)
    tab.until(lambda: tab.run("return document.querySelector('.large img')"))
    tab.type("x")
    tab.sees("10 labelled, 1 dismissed")

    sending = (
        ActionChains(tab.driver)
        .key_down(Keys.CONTROL)
        .send_keys(Keys.ENTER * 2)
        .key_up(Keys.CONTROL)
    )
    with network.fault("POST .*/review", "fail"):
        tab.press("Teach 10 images to v1")
        tab.sees("The disk is on fire.")
    tab.until(lambda: tab.control("Teach 10 images to v1").get_attribute("aria-disabled") != "true")
    sending.perform()
    tab.sees("Image 1 of 4")
    assert {x.sha256: x.label for x in client.images(task=2)} == {key: truth[key] for key in shown}
    assert (len(client.versions().versions), is_focus_kept(tab)) == (2, True)


def test_a_proposal_is_held_until_an_owner_activates_it(visit, new_model, keys):
    (client := new_model(FIRST)).update_settings(review_queue=9)
    client.classify(data_of(traffic := named("01", 1, 50)))
    tab = visit(client, "review", key="propose")
    tab.tab_to("Reload")
    label_by_keyboard(tab, {image_id(x.data): x.label for x in traffic}, 2)
    assert (tab.text("nav a").split(), tab.offers("Save")) == (
        ["Classify", "Review", "Versions"],
        None,
    )
    tab.press("Propose 2 labels")
    tab.sees("v2 is held")
    tab.sees("proposed by propose-key")
    assert client.versions().active == 1

    tab.press("Sign out")
    tab.sign_in(keys["change"])
    tab.choose("Model", client.model)
    tab.press("Versions")
    tab.press("Version 2")
    tab.press("Activate v2")
    tab.sees("live", "#version-2")
    assert not client.review_queue().items


def test_the_test_set_and_accept(visit, new_model, archive):
    tab = visit(client := new_model(named("01", 6)), "quality")
    tab.pick("Choose an archive", archive(named("01", 20, 100)))
    tab.press("Add 40 images")
    tab.sees("40 test images of 2 labels")
    tab.sees(f"{client.test_score().accuracy:.1%}\nv1 is right")
    tab.fill("Percent of accepted answers that must be right. Empty is off", "90\n")
    tab.sees("would be accepted")
    tab.fill("Points that a version may lose on the test set", "7.5\n")
    tab.until(lambda: client.settings().max_drop == 0.075)
    assert client.settings().precision == 0.9
    tab.press("Remove the test set")
    tab.press("Remove it")
    tab.loses("test images of")
    assert client.test_set().images == 0


def test_a_canary_is_started_watched_and_made_live(visit, new_model):
    (client := new_model(FIRST)).learn(as_tar(SECOND), activate=False)
    tab = visit(client, "traffic")
    tab.fill("Percent of requests", "100\n")
    tab.sees("v2 answers 100.0% of the requests.")
    client.classify(data_of(named("07", 2, 50)))
    tab.sees("50.0%\nagreement with v1, on 4 images")
    tab.sees("seven", "#traffic table")
    tab.press("Make v2 live")
    tab.sees("v2 answers every request.")
    tab.choose("How to try it", "shadow")
    tab.press("Try v1")
    tab.press("Stop trying v1")
    tab.sees("v2 answers every request.")
    assert (client.versions().active, client.traffic().version) == (2, None)


def test_doubtful_images_are_relabelled_and_dropped_in_one_version(visit, new_model):
    wrong = [
        Labelled(label, x.data)
        for digit, own in NAMES.items()
        for label, x in zip(sorted({*NAMES.values()} - {own}), named(digit, 3, 50), strict=True)
    ]
    client = new_model(named("0147", 40) + wrong)
    first, second, *_ = client.version().report.assessment.suspects
    tab = visit(client, "versions")
    tab.choose(f"What to do with {first.name}", "relabel")
    tab.choose(f"What to do with {second.name}", "drop")
    tab.press("Change 2 images of v1")
    tab.sees("live", "#version-2")
    held = {x.sha256: x.label for x in client.images()}
    assert (held[first.sha256], second.sha256 in held) == (first.looks_like, False)


def test_an_export_is_imported_and_held(visit, new_model, tmp_path):
    new_model(named("47", 3)).export_version(tmp_path / "v.coen")
    tab = visit(client := new_model(FIRST), "teach")
    tab.pick("Choose an export", tmp_path / "v.coen")
    tab.press("Import and hold")
    tab.press("Show v2")
    tab.sees("four", "#report")
    assert client.versions().active == 1

"""An action applies once, to the model and version beside it, and a failure stays on the page."""

import time

import pytest
from selenium.webdriver import Keys

from benchmarks.harness import Labelled, as_tar, wait_until
from tests.console.conftest import named
from tests.samples import write_folder

pytestmark = pytest.mark.slow

FIRST, SECOND = named("01", 4), named("7", 4)
OTHER = "The right label for a.png"


@pytest.fixture
def image(tmp_path):
    return write_folder(tmp_path, {"a.png": named("0", 1, 50)[0].data}) / "a.png"


def numbers(client):
    listing = client.versions()
    return listing.active, [x.version for x in listing.versions]


def test_what_is_loading_for_one_model_never_reaches_the_next(visit, network, new_model, image):
    a, b = new_model(FIRST, SECOND), new_model(named("47", 4), FIRST)
    tab = visit(a, "classify")
    with network.fault(f"POST .*{a.model}/classify", "hold") as held:
        tab.pick("Choose images", image)
        held.wait()
        tab.choose("Model", b.model)
    tab.control("Choose images")
    time.sleep(0.5)
    assert not (tab.offers(OTHER) or "a.png" in tab.text())

    tab.press("Versions")
    tab.press("Version 1")
    tab.control("Roll back to v1")
    with network.fault(f"GET .*{a.model}/versions", "hold"):
        tab.choose("Model", a.model)
        assert not tab.offers("Roll back to v1")
        tab.choose("Model", b.model)
    with network.fault("POST .*/rollback", "hold") as held:
        tab.press("Roll back to v1")
        held.wait()
        tab.choose("Model", a.model)
    tab.sees("live", "#version-2")
    assert (numbers(a), numbers(b)) == ((2, [1, 2]), (1, [1, 2]))


def test_a_correction_that_asks_first_teaches_its_own_model_or_none(
    visit, network, new_model, image
):
    a, b = new_model(FIRST), new_model(FIRST)
    tab = visit(a, "classify")
    tab.pick("Choose images", image)
    tab.fill(OTHER, "zreo\n")
    tab.sees("Did you mean 'zero'?", "dialog")
    tab.type(Keys.ENTER)  # A repeated Enter cancels.
    tab.loses("Did you mean")
    tab.until(lambda: not tab.run("return document.querySelector('.fix [aria-disabled=true]')"))
    with network.fault("POST .*/corrections", "hold") as held:
        tab.fill(OTHER, "zreo\n")
        held.wait()
        tab.choose("Model", b.model)
    tab.sees(a.model, "dialog")
    tab.press("Add it as a new label")
    tab.sees(f"a.png is zreo ({a.model})\nwent live as v2", "#notices")
    assert (a.version().labels, numbers(b)) == (["one", "zero", "zreo"], (1, [1]))


def test_an_answer_of_a_held_version_cannot_be_corrected(visit, new_model, image):
    (client := new_model(FIRST)).learn(as_tar(SECOND), activate=False)
    tab = visit(client, "classify")
    tab.choose("The version that answers", 2)
    tab.pick("Choose images", image)
    tab.sees("v2 is not live, so its answers cannot be corrected.")
    tab.choose("The version that answers", 1)
    assert not (tab.offers(OTHER) or tab.offers("one"))


def test_enter_several_times_makes_one_version(visit, network, new_model, image):
    tab = visit(client := new_model(FIRST + SECOND), "classify")
    tab.pick("Choose images", image)
    with network.fault("POST .*/corrections", "hold"):
        tab.fill(OTHER, "one\n\n\n")
    tab.until(lambda: tab.type(Keys.ENTER) or tab.text("#answers .label") == "one")
    tab.control("seven").send_keys(Keys.ENTER)
    tab.until(lambda: tab.type(Keys.ENTER) or tab.text("#answers .label") == "seven")
    tab.type(Keys.ENTER * 3)
    time.sleep(0.5)
    assert (len(network.sent("POST .*/corrections")), numbers(client)) == (2, (3, [1, 2, 3]))


def test_a_key_gets_only_its_own_data_and_controls(visit, network, new_model, keys, image):
    client = new_model(FIRST, SECOND)
    tab = visit(client, "classify")
    tab.pick("Choose images", image)
    tab.control(OTHER)
    with network.fault("GET .*/versions/2$", "hold") as held:
        tab.press("Versions")
        held.wait()
        tab.press("Sign out")
        tab.fill("API key", "coen_wrong\n")
        tab.sees("does not know that key")
        assert client.model not in tab.text()
        tab.sign_in(keys["classify"])
    tab.choose("Model", client.model)
    tab.press("Version 1")
    tab.sees("This key may not read reports.")
    assert tab.text("nav a").split() == ["Classify", "Versions"]
    assert not any(map(tab.offers, ["Roll back to v1", "Export v1", "New model"]))
    tab.press("Classify")
    assert "a.png" not in tab.text()
    tab.pick("Choose images", image)
    tab.sees("zero", "#answers")
    assert not (tab.offers(OTHER) or tab.text("[role=alert]"))

    tab.press("Sign out")
    tab.sign_in(keys["own"])
    tab.sees("Teach this model its first labels")
    assert (tab.text("header option"), tab.offers("New model")) == ("own", None)
    tab.press("Sign out")
    tab.driver.refresh()
    tab.control("API key")


def test_a_failed_task_and_a_failed_action_stay_until_dismissed(visit, network, new_model):
    client = new_model(FIRST, SECOND)
    junk = [Labelled("four", b"junk %d" % n) for n in range(2)]
    tab = visit(client, "versions")
    tab.press("Version 1")
    with network.fault("POST .*/rollback", "fail"):
        tab.press("Roll back to v1")
        tab.sees(f"Failed: Roll back to v1 ({client.model}). The disk is on fire.")

    client.submit(as_tar(named("47", 150, 10)))  # The failing task waits behind it, to be seen.
    client.submit(as_tar([*named("4", 1), *junk]))
    tab.until(lambda: tab.text("#notices").count("Learning") == 2)
    tab.press("Cancel")
    tab.sees("only 1 of 3 files are usable", "#notices")
    tab.press("History")
    tab.sees("only 1 of 3 files are usable", "#failed")
    assert "on fire" in tab.text("#notices") and "cancelled" in tab.text("#notices")
    for _ in range(3):
        tab.press("Dismiss")
    assert not tab.text("#notices")


def test_progress_is_on_the_screen_and_outlasts_failed_polls(visit, network, new_model, tmp_path):
    tab = visit(client := new_model(FIRST), "teach", size=(360, 640))
    tab.pick(
        "Choose an archive", write_folder(tmp_path, {"t.tar": as_tar(named("47", 30))}) / "t.tar"
    )
    with network.fault("GET .*/tasks/", "cut"):
        tab.press("Teach 60 images")
        tab.sees("Still asking.", "#notices")
    tab.press("Classify")
    box, shown = tab.box("#notices progress"), []
    assert 0 <= box["top"] < box["bottom"] <= 640

    def is_done():
        shown.append(tab.run("return document.querySelector('#notices progress')?.value"))
        return "went live as v2" in tab.text("#notices")

    tab.until(is_done)
    shares = [share for share in shown if share is not None]
    assert shares == sorted(shares) and len(set(shares)) > 3
    assert sum(share >= 0.99 for share in shares) < len(shares) / 3
    assert numbers(client) == (2, [1, 2])


def test_a_server_that_is_gone_is_not_taken_for_an_empty_one(visit, network, new_model):
    client, other = new_model(FIRST), new_model(FIRST)
    tab = visit(client, "versions")
    tab.sees("Version 1")
    with network.fault("GET /(v1|health)", "cut"):
        tab.sees("The list of versions may be out of date. The server does not answer.")
        tab.sees("offline")
        assert "Version 1" in tab.text()
        tab.choose("Model", other.model)
        tab.sees("The list of versions could not be loaded.")
        assert "first labels" not in tab.text()
        tab.driver.refresh()
        tab.sees("could not be loaded")
        assert "first labels" not in tab.text()
    tab.sees("Version 1")
    tab.loses("could not be loaded")


def test_a_failed_or_late_report_changes_nothing_about_what_is_exported(
    visit, network, new_model, downloads
):
    tab = visit(client := new_model(FIRST, SECOND, named("4", 4)), "versions")
    tab.sees("four", "#report")
    with (
        network.fault("GET .*/versions/2$", "hold") as held,
        network.fault("GET .*/versions/1$", "fail"),
    ):
        tab.press("Version 2")
        held.wait()
        tab.press("Version 1")
        tab.sees("The report could not be loaded.")
        assert "four" not in tab.text("#report")
        tab.press("Export v1")
        wait_until((file := downloads / f"{client.model}-1.coen").exists)
    tab.sees("zero", "#report")
    assert "seven" not in tab.text("#report")
    assert (copy := new_model()).import_version(file).version == 1
    assert copy.version().labels == ["one", "zero"]


def test_a_late_list_does_not_undo_a_rollback_on_the_page(visit, network, new_model):
    tab = visit(new_model(FIRST, SECOND), "versions")
    tab.press("Version 1")
    with network.fault("GET .*/versions$", "hold", times=1) as held:
        held.wait()
        tab.press("Roll back to v1")
        tab.sees("live", "#version-1")
    time.sleep(0.5)
    assert "live" in tab.text("#version-1")


def test_a_refused_name_is_not_adopted(visit, new_model):
    tab = visit(client := new_model(FIRST), "classify")
    tab.press("New model")
    for name, message in (("my model", "cannot name a model"), (client.model, "already")):
        tab.fill("The model's name", f"{name}\n")
        tab.sees(message, "dialog")
    tab.press("Cancel")
    assert f"model={client.model}&" in tab.driver.current_url
    assert "my model" not in tab.text()
    tab.press("New model")
    tab.fill("The model's name", "fresh\n")
    tab.sees("Teach this model its first labels")
    assert "model=fresh&" in tab.driver.current_url


def test_another_persons_held_task_leaves_the_chosen_version(visit, new_model):
    tab = visit(client := new_model(FIRST, SECOND), "versions")
    tab.press("Version 1")
    client.submit(as_tar(named("47", 30, 10)), activate=False)
    tab.sees("v3 is held", "#notices")
    tab.sees("held", "#version-3")
    assert tab.text("#report h2").startswith("Version 1")

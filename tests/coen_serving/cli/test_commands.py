import csv
import json
import subprocess
import sys

import pytest

from benchmarks.harness import Labelled, as_tar, free_port
from tests.samples import TINY, as_files, data_of, digits, write_folder


def run(*arguments, status=0):
    command = [sys.executable, "-m", "coen_serving", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, input="")
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def coen(server, client):
    return lambda *a, **options: run(*a, "--url", server.url, "--model", client.model, **options)


def test_a_whole_day_at_the_command_line(coen, tmp_path):
    train = write_folder(tmp_path / "data/train", as_files(digits("01", 8)))
    test = write_folder(tmp_path / "data/test", as_files(digits("012", 2, start=50)))
    (test / "notes.txt").write_text("not an image")
    assert "Version 1 is live." in coen("learn", train.parent)

    evaluation = json.loads(coen("evaluate", test.parent, "--json"))
    assert (evaluation["correct"], evaluation["images"]) == (4, 6)
    assert evaluation["untaught_labels"] == ["2"]

    more = write_folder(tmp_path / "more", as_files(digits("2", 8)))
    assert json.loads(coen("learn", more, "--json"))["report"]["new_labels"] == ["2"]
    assert "Version 1: 66.7%, 4 of 6." in coen("evaluate", test, "--version", 1)

    assert coen("classify", test / "0/0.png").startswith(f"{test / '0/0.png'}  0 ")
    results = json.loads(coen("classify", test, "--json"))["results"]
    assert [r["file"] for r in results] == sorted(map(str, test.rglob("*.png")))

    assert coen("rollback") == "Version 1 is live.\n"
    assert [line[0] for line in coen("versions").splitlines()] == [" ", "*", " "]
    assert json.loads(coen("rollback", 2, "--json")) == {"active": 2}
    assert json.loads(coen("versions", "--json"))["active"] == 2


@pytest.mark.slow
def test_looking_fixing_and_undoing_at_the_command_line(coen, taught, tmp_path):
    images = write_folder(tmp_path / "more", as_files(digits("23", 5)))
    assert "coen rollback 2" in coen("learn", images, "--no-activate")
    assert "Version 3 is live." in coen("apply", 2)
    assert "Added labels: 2, 3" in coen("diff", 1, 3)
    assert "Estimated accuracy" in coen("report")
    assert "Version 4 is live." in coen("correct", images / "2/0.png", "two")
    assert "Version 5 is live." in coen("merge", "two", "2")
    assert "New labels: three" in coen("rename", "3", "three")
    assert "Moved from another label: 1 image." in coen("relabel", "5.png", "2")
    assert len(json.loads(coen("images", "--label", "2", "--json"))) == 6

    assert "still hold dropped images: 2, 3, 4, 5, 6, 7." in coen("drop", "--label", "three")
    assert "Aborted" in coen("purge", status=1)
    assert coen("purge", "--yes") == "Removed: 2, 3, 4, 5, 6, 7.\n"
    assert coen("prune", "--keep", 0, "--yes") == "Removed: 1.\n"
    assert coen("history").count("remove") == 7
    assert coen("tasks").count("succeeded") == 8

    coen("export", tmp_path / "v.coen")
    coen("delete", "--yes")
    assert "Version 1 is live." in coen("import", tmp_path / "v.coen")
    assert taught.version().labels == ["0", "1", "2"]


def test_a_version_that_the_guard_holds_back_is_a_failure(coen, taught, tmp_path):
    swapped = [Labelled("10"[int(x.label)], x.data) for x in digits("01", 8, start=20)]
    message = coen("learn", write_folder(tmp_path, as_files(swapped)), status=1)
    assert "damages old labels" in message
    assert "coen rollback 2" in message
    assert taught.versions().active == 1


def test_failures_exit_non_zero_and_say_why(coen, taught, tmp_path):
    bad = write_folder(tmp_path, {"x/\x1b[2J.png": b"junk"})
    assert "\\x1b[2J.png: Not an image" in coen("classify", bad, status=1)
    assert "usable image" in coen("learn", bad, status=1)
    assert "no version 9" in coen("rollback", 9, status=1)
    assert "does not exist" in coen("evaluate", tmp_path / "missing", status=2)
    assert "coen serve" in run("versions", "--url", f"127.0.0.1:{free_port()}", status=1)


@pytest.mark.slow
def test_serve_refuses_before_it_starts_anything(server, served_store, tmp_path):
    def refusal(*options, store=tmp_path):
        common = ("--backbone", TINY, "--store", store, "--port", free_port())
        return run("serve", *common, *options, status=1)

    assert "no GPU" in refusal("--device", "cuda:99")
    assert "Cannot listen" in refusal("--port", server.url.rpartition(":")[2])
    assert "coen keys add" in refusal("--host", "0.0.0.0")
    assert "Another server" in refusal(store=served_store)


def test_commands_that_talk_to_a_server_load_neither_torch_nor_ray():
    code = "import sys, coen_serving.cli, coen_serving.cli.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray"} & set(loaded)


def test_the_commands_say_how_good_a_version_is(coen, tmp_path):
    def folder(name, images):
        named = (Labelled({"0": "zero", "1": "one", "4": "four"}[x], y) for x, y in images)
        return write_folder(tmp_path / name, as_files(named))

    train = folder("taught", digits("01", 8) + digits("4", 1))
    said = coen("learn", train)
    assert "on 2 of 3 labels" in said
    assert said.endswith("Version 1 is live.\nNext: teach more photos of four.\n")
    assert "ToP" not in said
    assert "No image is left to score" in coen("evaluate", train)
    said = coen("evaluate", folder("mixed", digits("01", 10)))
    assert "Left out: 16 images that the version was taught.\nVersion 1: 100.0%, 4 of 4." in said

    assert "Did you mean 'zero'?" in coen("correct", train / "one/8.png", "zeor", status=1)
    assert "On 6 test images" in coen("test-set", "add", folder("tests", digits("01", 3, 100)))
    assert "nothing is accepted" in coen("settings", "--precision", 0.97)
    assert " one 100.0%" in coen("classify", train / "zero/0.png", "--label", "one")
    assert "names several images" in coen("drop", "--image", "zero/2.png", status=1)
    assert "Dropped 1 test image" in coen("drop", "--image", "one/3.png")
    assert coen("purge", "--yes") == "Removed: 1 dropped test image.\n"


def test_a_dry_run_needs_no_server(tmp_path):
    folder = write_folder(tmp_path, {f"site/{x}": y for x, y in as_files(digits("01", 2)).items()})
    said = run("learn", folder, "--dry-run", "--level", -1, "--url", f"127.0.0.1:{free_port()}")
    assert "site/0/0.png is '0'" in said
    assert "It has 4 images of 2 labels. Nothing was sent or learnt." in said


def test_answers_go_to_a_csv_in_which_text_stays_text(coen, client, tmp_path):
    names = {"0": "=1+1", "1": "007"}
    images = [Labelled(names[x.label], x.data) for x in digits("01", 35)]
    client.learn(as_tar(images[30:40]))
    folder = write_folder(tmp_path / "in", as_files(images) | {"bad.png": b"x"})
    coen("classify", folder, "--csv", out := tmp_path / "out.csv", "--top-k", 2, status=1)
    with out.open(encoding="utf-8-sig", newline="") as file:
        *rows, bad = csv.DictReader(file)
    assert (len(rows), bad["label"], "Not an image" in bad["error"]) == (70, "", True)
    assert {(x["label"], x["runner_up_2"]) for x in rows} == {("'=1+1", "'007"), ("'007", "'=1+1")}

    before = out.read_bytes()
    coen("classify", folder, "--csv", out, "--version", 9, status=1)
    assert out.read_bytes() == before
    assert client.dry_run(folder, labels_file=out).labels.keys() == {"=1+1", "007"}


def test_a_pattern_is_shown_and_confirmed_before_its_images_are_dropped(coen, client, tmp_path):
    names = ["0/mon-1.png", "0/mon-2.png", "0/tue.png", "1/mon-3.png", "1/a[1].png", "1/a1.png"]
    client.learn(write_folder(tmp_path, dict(zip(names, data_of(digits("01", 3)), strict=True))))
    assert "Drop 3 images of 2 labels?" in coen("drop", "--image", "mon-*", status=1)
    assert len(client.images()) == 6
    assert coen("drop", "--image", "0/mon-*", "--yes").startswith(
        "0  0/mon-1.png\n0  0/mon-2.png\n"
    )
    coen("drop", "--image", "a[1].png")
    assert [x.name for x in client.images()] == ["0/tue.png", "1/a1.png", "1/mon-3.png"]


def test_a_round_of_review_and_a_shadow(coen, taught, tmp_path):
    photos = write_folder(tmp_path / "photos", as_files(digits("07", 2, start=50)))
    assert "is off" in coen("review", "list")
    assert "keeps up to 10 images" in coen("settings", "--review-queue", 10)
    coen("evaluate", photos)
    assert not taught.review_queue().items
    coen("classify", photos, "--neighbours", 1, "--csv", tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        zero, _, *sevens = csv.DictReader(file)
    assert zero["neighbour_1"].lstrip("'").startswith("0/")
    coen("review", "save", tmp_path / "queue")
    assert (tmp_path / "queue" / f"{zero['id'][:12]}.png").exists()
    assert "0 queued images" in coen("review", "submit", "nonsense=7", status=1)
    labels = [f"{row['id'][:12]}=7" for row in sevens]
    assert "Version 2 is live." in coen("review", "submit", *labels, "--dismiss", zero["id"])
    assert "holds 1 image of" in coen("review", "list")

    assert "Version 1 shadows version 2" in coen("traffic", "shadow", 1)
    coen("classify", photos)
    assert "agree on 50.0% of 4 images" in coen("traffic", "end")
    assert "answers 25% of" in coen("traffic", "canary", 1, "--share", 0.25)

import json
import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

from coen import Model
from coen.benchmark.corpus import open_corpus
from coen.benchmark.plan import Plan, read_order
from coen.benchmark.results import calibration_error, forgetting
from coen.benchmark.run import benchmark
from coen.errors import InvalidInputError
from coen_serving.cli import app
from tests.samples import TINY, accuracy, as_files, data_of, digits, write_folder

TRAIN, TEST = digits("0123", 3), digits("0123", 2, start=3)


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "data/train", as_files(TRAIN))
    return write_folder(tmp_path / "data/test", as_files(TEST) | {"0/bad.png": b"x"}).parent


def contents(by_label):
    return {label: [file.read() for file in files] for label, files in by_label.items()}


def test_forgetting_on_paper():
    assert forgetting([[0.8], [0.9, 0.7], [0.6, 0.8, 0.1]]) == pytest.approx((0.3 - 0.1) / 2)
    assert forgetting([[0.5]]) == 0


def test_calibration_error_on_paper():
    verdicts = [(0.9, True), (0.9, False), (0.5, True), (1.0, True)]
    assert calibration_error(verdicts) == pytest.approx((0.8 + 0.5) / 4)


def test_the_matrix_is_what_each_version_answers_and_a_run_resumes(data, tmp_path, backbone):
    stages = []

    def run(stop_at=None):
        def on_progress(stage, share):
            stages.append((stage, share))
            if stop_at and stop_at(stage, share):
                raise KeyboardInterrupt

        stages.clear()
        return benchmark([data], Plan(), backbone, tmp_path / "out", on_progress)

    with pytest.raises(KeyboardInterrupt):
        run(lambda stage, share: "task 2" in stage)
    with pytest.raises(KeyboardInterrupt):
        run(lambda stage, share: "testing" in stage and share > 0.5)
    assert not any("task 1" in stage for stage, _ in stages)
    result, folder = run()
    assert not any("task" in stage for stage, _ in stages)

    model = Model(folder / "store", "seed-0", backbone=backbone)
    matrix = [
        [accuracy(model.classify(data_of(own), version=n), own) for own in (TEST[:4], TEST[4:])[:n]]
        for n in (1, 2)
    ]
    (only,) = result.runs
    assert (only.matrix, only.test_images) == (matrix, 8)
    assert result.final_accuracy == sum(matrix[1]) / 2
    assert result.average_accuracy == (matrix[0][0] + result.final_accuracy) / 2
    assert [item.name for item in only.skipped] == ["test/0/bad.png"]
    assert Image.open(folder / "accuracy.png").format == "PNG"

    write_folder(data, {"train/0/more.png": digits("0", 1, start=20)[0].data})
    assert run()[1] != folder


def test_the_command_takes_seeds_settings_and_a_folders_order(data, tmp_path):
    order = [["3", "0"], {"classes": [1], "images": 1}]
    (data / "tasks.json").write_text(json.dumps(order), "utf-8-sig")
    command = ["benchmark", str(data), "--backbone", TINY, "--out", str(tmp_path / "out")]
    command += ["--images", "2", "--test-images", "1", "--seed", "1", "--seed", "2", "--set", "h=3"]
    table = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    result = json.loads(next(tmp_path.glob("out/*/result.json")).read_text())
    assert f"{100 * result['final_accuracy']:.2f} ± " in table
    assert (result["setup"]["plan"]["settings"]["h"], len(result["runs"])) == (3, 2)
    tasks = result["runs"][1]["tasks"]
    assert [(x["classes"], x["images"]) for x in tasks] == [(["3", "0"], 4), (["1"], 1)]


def test_unsplit_data_is_split_by_the_seed_and_not_by_names_or_copies(tmp_path):
    files = as_files(digits("01", 10))
    plain = write_folder(tmp_path / "plain", files)
    other = {name.replace("/", f"/{9 - n}-"): x for n, (name, x) in enumerate(files.items())}
    write_folder(tmp_path / "untidy/train", other | files | {"0/notes.txt": b"hi"})
    shutil.make_archive(tmp_path / "archives/part", "zip", tmp_path / "untidy")
    with open_corpus([plain]) as corpus, open_corpus([tmp_path / "archives"]) as untidy:
        train, test = map(contents, corpus.split(0))
        assert [train, test] == list(map(contents, untidy.split(0)))
        assert test != contents(corpus.split(1).test)
    assert (len(train["0"]), len(test["0"]), len({*train["0"], *test["0"]})) == (8, 2, 10)


def test_classes_are_dealt_into_tasks():
    def dealt(seed=0, **plan):
        return ["".join(task.classes) for task in Plan(**plan).tasks_for(list("abcdefg"), seed)]

    assert dealt() == ["abc", "de", "fg"]
    assert dealt(order=list("gfa"), tasks=2) == ["gf", "a"]
    assert dealt(1, shuffle=True) == dealt(1, shuffle=True) != dealt(2, shuffle=True)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"tasks": 5}, "4 classes cannot fill 5"),
        ({"order": ["0", "cat"]}, "lacks: cat"),
        ({"order": [{"classes": ["0"]}], "tasks": 2}, "already sets 1"),
        ({"settings": {"epoch": "2"}}, "'epoch' cannot be"),
        ({"settings": {"h": "0"}}, "'h' cannot be"),
        ({"recipe": "magic"}, "no recipe"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_is_written(plan, message, data, tmp_path, backbone):
    with pytest.raises(InvalidInputError, match=message):
        benchmark([data], Plan(**plan), backbone, tmp_path / "out", lambda stage, share: None)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("text", ["a, b", "[]", "[[]]", '["a", ["b"]]', '{"a": 1}'])
def test_a_bad_order_file_is_refused(text, tmp_path):
    (path := tmp_path / "order.json").write_text(text)
    with pytest.raises(InvalidInputError, match="is not an order"):
        read_order(path)


def test_one_command_compares_backbones_and_checks_them_all_first(data, tmp_path):
    def run(*sizes, more=()):
        options = ["--backbone", TINY] * 2 + [x for size in sizes for x in ("--image-size", size)]
        line = ["benchmark", data, "--out", tmp_path / "out", *options, *more]
        return CliRunner().invoke(app, list(map(str, line)))

    assert "multiple of" in str(run(64, 70).exception)
    assert "given 3 times" in str(run(64, 96, 128).exception)
    assert not (tmp_path / "out").exists()
    results = json.loads(run(64, 96, more=["--json"]).stdout)
    assert [result["setup"]["backbone"]["size"] for result in results] == [64, 96]
    for row, result in zip(run(64, 96).stdout.splitlines()[-2:], results, strict=True):
        assert row.split()[0] == f"{result['final_accuracy']:.1%}"

import pytest

from coen.errors import InvalidInputError
from tests.coen.data.labelling.layouts import dataset, labels

TREE = "Fruit/Apple/Gala/a.jpg, Fruit/Apple/Fuji/b.jpg, Fruit/Banana/c.jpg, Veg/Leek/d.jpg"
MANY = ", ".join(f"d/{x}/{x}{n}.jpg" for x in "xy" for n in range(3))

LAYOUTS = {
    "splits with a prefix": "s_train/s_train/x/a.jpg, s_train/s_train/y/b.jpg, "
    "s_test/s_test/x/c.jpg, s_pred/s_pred/d.jpg",
    "splits in other words": "Training Set/x/a.jpg, Training Set/y/b.jpg, TestData/x/c.jpg",
    "splits with a year": "d/train2017/x/a.jpg, d/train2017/y/b.jpg, d/val2017/x/c.jpg",
    "splits inside labels": "x/train/a.jpg, x/test/c.jpg, y/train/b.jpg, y/val/d.jpg",
    "a test folder inside labels": "x/a.jpg, x/test/c.jpg, y/b.jpg, y/test/d.jpg",
    "an unlabelled test folder": "d/train/x/a.jpg, d/train/y/b.jpg, d/test1/c.jpg, d/test1/e.jpg",
    "a test folder beside labels": "x/a.jpg, y/b.jpg, test/x/c.jpg",
    "splits in German": "Trainingsdaten/x/a.jpg, Trainingsdaten/y/b.jpg, Testdaten/x/c.jpg",
    "an unlabelled folder": "train/x/a.jpg, train/y/b.jpg, unlabeled/c.jpg",
    "figures beside splits": "train/x/a.jpg, train/y/b.jpg, test/x/c.jpg, docs/figure.png",
    "annotations beside images": "images/x/a.jpg, images/y/b.jpg, meta/classes.txt, an/x/a.xml",
    "masks beside images": "images/x/a.jpg, images/y/b.jpg, masks/x/a.png, masks/y/b.png",
    "masks inside labels": "x/images/a.jpg, x/masks/a.png, y/images/b.jpg, y/masks/b.png",
    "thumbnails inside labels": "x/a.jpg, x/thumbnails/a.jpg, y/b.jpg",
    "batches above labels": "part_1/x/a.jpg, part_2/y/b.jpg",
    "dates inside labels": "x/2026-01-05/a.jpg, y/2026-02/b.jpg",
    "a label twice": "x/x/a.jpg, y/y/b.jpg",
    "a NAS's folders": "x/a.jpg, x/@eaDir/a.jpg/THUMB.jpg, y/b.jpg, #recycle/x/c.jpg",
    "a notebook's folders": "x/a.jpg, y/b.jpg, .ipynb_checkpoints/c.jpg, x/.d.jpg",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_with_one_plausible_reading_is_read(layout):
    assert labels(LAYOUTS[layout]) == "a:x b:y"


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("cat/a.jpg", "a:cat"),
        (".22 LR/a.jpg, 9 mm/b.jpg", "a:.22 LR b:9 mm"),
        ("train/a.jpg, bus/b.jpg", "a:train b:bus"),
        ("train/train/a.jpg, train/bus/b.jpg, test/train/c.jpg", "a:train b:bus"),
        ("valid/a.jpg, invalid/b.jpg", "a:valid b:invalid"),
        ("freight train/a.jpg, test tube/b.jpg", "a:freight train b:test tube"),
        ("masks/a.jpg, gloves/b.jpg", "a:masks b:gloves"),
        ("raw/a.jpg, cooked/b.jpg", "a:raw b:cooked"),
        ("2019/a.jpg, 2020/b.jpg", "a:2019 b:2020"),
        ("digits/0/a.jpg, digits/1/b.jpg", "a:0 b:1"),
        ("x/a.jpg, x/blurred/b.jpg, y/c.jpg", "a:x b:x c:y"),
    ],
)
def test_labels_that_only_resemble_something_else_are_labels(paths, expected):
    assert labels(paths) == expected


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("", "No labelled images"),
        ("a.png", "No labelled images"),
        (
            TREE,
            "`--level 1` for Fruit, Veg; or `--level 2` for Apple, Banana, Leek; or `--level 3`",
        ),
        ("site1/x/a.jpg, site2/x/b.jpg, site2/y/c.jpg", "`--level 1` for site1, site2; or"),
        ("x/a.png, x/y/b.png", "`--level 1` for x; or `--level 2` for y"),
        ("cat/2025/a.jpg, cat/2026/b.jpg", "`--level 1` for cat; or `--level 2` for 2025, 2026"),
        ("train/cat.0.jpg, test/1.jpg", "a split is no label"),
        ("d/train/cat.0.jpg", "a split is no label"),
        ("x/a.jpg, y/b.jpg, val/c.jpg", "'val' looks like a split"),
        ("train/x/a.png, y/b.png", "--level"),
        ("test/x/a.png, val/x/b.png", "no train image"),
        ("p/train/images/a.jpg, p/train/labels/a1.txt", "'images' does not look like one"),
        ("JPEGImages/a.jpg, Annotations/a.xml", "'JPEGImages' does not look like one"),
        ("DCIM/100CANON/a.jpg, DCIM/101CANON/b.jpg", "does not look like one"),
        ("part_1/a.jpg, part_2/b.jpg", "does not look like one"),
        ("birds/a.jpg, labels.parquet", r"not read from a \.parquet file"),
        ("a.jpg, b.jpg, c.jpg, x/d.jpg", "3 images, such as a.jpg, are in no label's folder"),
        ("preview.jpg, x.zip, y.zip", r"x\.zip is not opened"),
        ("Cat/a.png, cat /b.png", "differ only in case or spaces"),
        ("\x1b[2J/a.png", "control character"),
        ("x" * 300 + "/a.png", "over 255 characters"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_cause(paths, message):
    with pytest.raises(InvalidInputError, match=message):
        dataset(paths)


@pytest.mark.parametrize(
    ("paths", "level", "expected"),
    [
        (TREE, 1, "a:Fruit b:Fruit c:Fruit d:Veg"),
        (TREE, 2, "a:Apple b:Apple c:Banana d:Leek"),
        (TREE, 3, "a:Gala b:Fuji c:Banana d:Leek"),
        (TREE, -1, "a:Gala b:Fuji c:Banana d:Leek"),
        ("Fruit/Apple/Gala/a.jpg, Fruit/Apple/Fuji/b.jpg", 1, "a:Fruit b:Fruit"),
        ("d/train/F/x/a.jpg, d/train/V/y/b.jpg, d/test/F/x/c.jpg", 1, "a:F b:V"),
        ("train/a.jpg, test/b.jpg", -1, "a:train b:test"),
        ("x/a.jpg, val/b.jpg", 1, "a:x b:val"),
        ("train/a.jpg, test/b.jpg, bus/c.jpg, car/d.jpg", 1, "a:train b:test c:bus d:car"),
        ("images/a.jpg", 1, "a:images"),
    ],
)
def test_a_level_chooses(paths, level, expected):
    assert labels(paths, level=level) == expected


def test_a_level_that_is_not_there_is_refused():
    with pytest.raises(InvalidInputError, match="no level 4"):
        dataset(TREE, level=4)


def test_the_model_s_labels_keep_the_level_from_shifting():
    branch = "Fruit/Apple/a.jpg, Fruit/Banana/b.jpg"
    assert labels(branch) == labels(branch, known={"Apple", "Banana"}) == "a:Apple b:Banana"
    assert labels(TREE, known={"Fruit", "Veg"}) == "a:Fruit b:Fruit c:Fruit d:Veg"
    assert labels("train/a.jpg", known={"train"}) == "a:train"
    with pytest.raises(InvalidInputError, match="`--level 1` for Fruit; or `--level 2` for Apple"):
        dataset(branch, known={"Fruit", "Veg"})


def test_evaluation_takes_the_first_held_out_split_that_has_labels():
    assert labels("train/x/a.jpg, val/x/b.jpg, test/x/c.jpg", split="test") == "c:x"
    assert labels("d/train/x/a.jpg, d/val/x/b.jpg, d/test/c.jpg", split="test") == "b:x"
    assert labels("x/a.jpg, y/b.jpg", split="test") == "a:x b:y"
    with pytest.raises(InvalidInputError, match="no test image has a label"):
        dataset("d/train/x/a.jpg, d/test/c.jpg", split="test")


def test_whatever_is_left_out_is_named():
    more = "d/preview.jpg, d/.cache/a.jpg, d/x/thumbs/a.jpg, d/x/notes.txt, d/x/test/a.jpg"
    found = dataset(f"{MANY}, {more}")
    assert len(found.labelled) == 6
    names = {"d/preview.jpg", ".cache", "d/x/thumbs", "d/x/notes.txt"}
    assert {item.name for item in found.skipped} == names
    assert found.notes == [
        "The labels are the folders at level 2: d/x/x0.jpg is 'x'.",
        "Left out: 1 test image.",
    ]

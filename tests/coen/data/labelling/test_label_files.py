import io
import json
from itertools import zip_longest

import openpyxl
import pytest

from coen.data.dataset import open_dataset
from coen.errors import InvalidInputError
from coen_schema.reading import ReadOptions
from tests.coen.data.labelling.layouts import dataset, labels
from tests.samples import write_folder

IMAGES = "images/a.png, images/b 2.PNG"
CLEAN = "file,label\nimages/a.png,007\nimages/b 2.PNG,café\n"
NUMBERED = ", ".join(f"images/{n}.jpg" for n in range(4))
IN_FOLDERS = "x/a.jpg, x/b.jpg, y/c.jpg, y/d.jpg"


def workbook(*sheets, titles=()):
    book = openpyxl.Workbook()
    for rows, title in zip_longest(sheets, titles):
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def lines(*records):
    return "\n".join(map(json.dumps, records))


RECORDS = [{"file_name": "a.png", "label": "007"}, {"label": "café", "file_name": "b 2.PNG"}]
FILES = {
    "clean.csv": CLEAN,
    "Excel UTF-8.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel Unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "no heading.csv": CLEAN.partition("\n")[2],
    "German.csv": "Bild;Sorte\nlost;x\na;007\nb 2;café\n",
    "title and blank rows.csv": "Labels,\n,\n" + CLEAN.replace("007\n", "007\n\n,\n") + ",\n",
    "more columns.csv": ",Class,Note,File Name\n0,007,x,a.png\n1,café,y,b 2.PNG\n",
    "sizes.csv": "name,width,height,breed\na.png,8,8,007\nb 2.PNG,9,9,café\n",
    "boxes.csv": "filename,class,xmin,ymin\na.png,007,1,2\na.png,007,3,4\nb 2.PNG,café,1,2\n",
    "masks.csv": "mask,image,label\nb 2.PNG,a.png,007\na.png,b 2.PNG,café\n",
    "Windows paths.csv": "path,label\nC:\\me\\old\\a.png,007\nC:\\me\\old\\b 2.PNG,café\n",
    "URLs.csv": "url,label\nhttps://h/p/a.png?k=1,007\nhttps://h/p/b%202.PNG?k=2,café\n",
    "no extensions.csv": 'id,label\n"a", "007"\n"b 2", "cafe\u0301"\n',
    "converted since.csv": "file,label\na.jpg,007\nb 2.jpg,café\n",
    "Label Studio.csv": "id,annotator,choice,image,lead_time\n"
    "1,1,007,/data/upload/1/191fb3a9-a.png,2.5\n2,1,café,/data/upload/1/5ebfc979-b%202.PNG,1\n",
    "one-hot.csv": "image, 007, café, unused\na.png, 1.0, 0.0, 0\nb 2.PNG, 0.0, 1.0, 0\n",
    "our own answers.csv": "file,label,confidence\na.png,'007,0.9\nb 2.PNG,café,0.8\n",
    "list.txt": "images/a.png 007\nimages/b 2.PNG   café\n",
    "list.csv": "images/a.png 007\nimages/b 2.PNG café\n",
    "metadata.jsonl": lines(*RECORDS),
    "records.json": json.dumps({"version": 1, "data": RECORDS}),
    "lists.json": json.dumps({"007": ["images/a.png"], "café": ["images/b 2.PNG"]}),
    "joined.csv": "file,label\na.png,007\nfile,label\nb 2.PNG,café\n",
    "R.txt": '"file" "label"\n"1" "a.png" "007"\n"2" "b 2.PNG" "café"\n',
    "R's row names.tsv": "label\na.png\t007\nb 2.PNG\tcafé\n",
    "lists of one.csv": "file,label\na.png,['007']\nb 2.PNG,['café']\n",
    "mapping.json": json.dumps({"a.png": "007", "b 2.PNG": ["café"]}),
    "book.xlsx": workbook(
        [["Notes"]], [[], ["", "file", "label"], ["", "a", "007"], ["", "b 2", "café"]]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_label_file_as_people_save_it_reads_as_the_clean_one(name):
    assert labels(IMAGES, {name: FILES[name]}) == "a:007 b 2:café"


@pytest.mark.parametrize(
    "table",
    [
        ",id,label\n0,2,x\n1,0,y\n2,3,y\n3,1,x\n",
        "Unnamed: 0,nr,kind\n3,2,x\n2,0,y\n1,3,y\n0,1,x\n",
        "0,2,x\n1,0,y\n2,3,y\n3,1,x\n",
        "id,image_id,label\n0,2,x\n1,0,y\n2,3,y\n3,1,x\n",
        "Rows,3\nid,label\n2.0,x\n0.0,y\n3.0,y\n1.0,x\n",
        "id,x,y\n2,1,0\n0,0,1\n3,0,1\n1,1,0\n",
        "id,width,kind\n2,0,x\n0,1,y\n3,2,y\n1,3,x\n",
    ],
)
def test_of_columns_of_numbers_the_ids_name_the_images(table):
    assert labels(NUMBERED, {"labels.csv": table}) == "0:y 1:x 2:x 3:y"


@pytest.mark.parametrize(
    ("paths", "files", "expected"),
    [
        (
            "001.jpg, 010.jpg",
            {"l.xlsx": workbook([["id", "label"], [1, 7], [10, 2.5]])},
            "001:7 010:2.5",
        ),
        (NUMBERED, {"l.csv": "id,label\n0,1\n1,0\n2,1\n3,0\n"}, "0:1 1:0 2:1 3:0"),
        (
            NUMBERED,
            {"l.csv": "0,date\n1,product\n2,date\n3,type\n"},
            "0:date 1:product 2:date 3:type",
        ),
        (
            IMAGES,
            {"l.csv": "a.png;red, dark\nb 2.PNG;blue, light\n"},
            "a:red, dark b 2:blue, light",
        ),
        (IMAGES, {"l.txt": "a.png hex nut\nb 2.PNG wing nut\n"}, "a:hex nut b 2:wing nut"),
        (IMAGES, {"l.csv": "file,label\na,NA\nb 2,EU\n"}, "a:NA b 2:EU"),
        (IMAGES, {"l.csv": "file,label\na,None\nb 2,'90s\n"}, "a:None b 2:'90s"),
        (IMAGES, {"l.csv": "file,label\na,Home|Pan\nb 2,Home|Pot\n"}, "a:Home|Pan b 2:Home|Pot"),
        (IMAGES, {"l.csv": "file,label\na,train\nb 2,test\n"}, "a:train b 2:test"),
        (IMAGES, {"l.csv": "file,status\na,valid\nb 2,invalid\n"}, "a:valid b 2:invalid"),
        (IMAGES, {"l.csv": "file,set\na,castle\nb 2,pirates\n"}, "a:castle b 2:pirates"),
        (
            NUMBERED,
            {"l.csv": "id,class_id,class_name\n0,5,x\n1,6,y\n2,5,x\n3,6,y\n"},
            "0:x 1:y 2:x 3:y",
        ),
        (NUMBERED, {"l.csv": "id,kind_id,kind\n0,5,x\n1,6,y\n2,5,x\n3,6,y\n"}, "0:x 1:y 2:x 3:y"),
        (
            "p/1.jpg, q/1.jpg",
            {"p/l.csv": "id,label\n1,x\n", "q/l.csv": "id,label\n1,y\n"},
            "1:x 1:y",
        ),
        ("x/1.jpg", {"l.csv": "file,label\nx/1.jpg,x\ny/1.jpg,y\n"}, "1:x"),
        (IN_FOLDERS, {"l.csv": "file,label\na,p\nb,q\nc,p\nd,q\n"}, "a:p b:q c:p d:q"),
    ],
)
def test_cells_are_read_as_they_were_meant(paths, files, expected):
    assert labels(paths, files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"info.csv": "file,width\nx/a.jpg,8\nx/b.jpg,9\ny/c.jpg,8\ny/d.jpg,9\n"},
        {"info.csv": "file,remark\na,one\nb,two\nc,three\nd,four\n"},
        {"list.txt": "x/a.jpg 0\nx/b.jpg 0\ny/c.jpg 1\ny/d.jpg 1\n"},
        {"info.csv": "file,content_type,camera\na,image/png,D5\nc,image/jpeg,D5\n"},
        {"captions.json": json.dumps({"a.jpg": "one", "b.jpg": "two", "c.jpg": "three"})},
        {"predictions.csv": "file,label\na,y\nb,y\nc,y\nd,y\n"},
        {"images.txt": "1 x/a.jpg\n2 x/b.jpg\n3 y/c.jpg\n4 y/d.jpg\n"},
        {"metadata.jsonl": lines({"file_name": "x/a.jpg", "text": "An x."})},
        {"README.txt": "My photos\nb is blurred\nTaken in May\nby daylight\n"},
        {"coco.json": json.dumps({"images": [{"id": 1, "file_name": "a.jpg", "width": 8}]})},
        {"tasks.json": json.dumps([{"classes": ["x", "y"]}])},
        {"prices.csv": "label,price\nx,1\ny,2\n", "broken.json": "{"},
    ],
)
def test_notes_beside_label_folders_are_no_labels_and_are_mentioned(files):
    found = dataset(IN_FOLDERS, files)
    assert [label for _, label in found.labelled] == ["x", "x", "y", "y"]
    said = " ".join([*found.notes, *(item.name for item in found.skipped)])
    assert all(name in said for name in files)


def test_checksums_beside_one_label_s_folder_are_no_labels():
    assert labels("cat/a.jpg", {"md5sums.txt": f"{'0f' * 16}  cat/a.jpg\n"}) == "a:cat"


def test_a_label_that_is_merged_over_rows_is_that_of_each():
    book = openpyxl.load_workbook(
        io.BytesIO(workbook([["label", "file"], ["x", "a"], ["", "b 2"]]))
    )
    book.worksheets[1].merge_cells("A2:A3")
    book.save(buffer := io.BytesIO())
    assert labels(IMAGES, {"l.xlsx": buffer.getvalue()}) == "a:x b 2:x"


def test_a_list_of_numbered_classes_does_not_label_numbered_images():
    paths = ", ".join(f"{'xy'[n % 2]}/{n}.jpg" for n in range(6))
    assert labels(paths, {"classes.txt": "0 cat\n1 dog\n"}).startswith("0:x 1:y 2:x")


@pytest.mark.parametrize(
    ("paths", "files"),
    [
        ("a.jpg, b.jpg", {"l.csv": "file,label,split\na,x,Training\nb,y,TEST\n"}),
        ("a.jpg, b.jpg", {"l.csv": "set,file,label\nUNASSIGNED,a,x\nVALIDATION,b,y\n"}),
        ("a.jpg, b.jpg", {"l.csv": "file,label,is_valid\na,x,False\nb,y,True\n"}),
        ("a.jpg, b.jpg", {"l.csv": "training,gs://b/a.jpg,x\ntest,gs://b/b.jpg,y\n"}),
        ("a.jpg, b.jpg", {"l.csv": "file,label,is_training_img\na,x,1\nb,y,0\n"}),
        ("a.jpg, b.jpg", {"l.csv": "file,label,holdout\na,x,\nb,y,yes\n"}),
        ("a.jpg, b.jpg", {"l.csv": "Datei;Klasse;Satz\na;x;Training\nb;y;Validierung\n"}),
        ("a.jpg, b.jpg", {"l.csv": "file,label,Usage\na,x,Training\nb,y,PublicTest\n"}),
        ("a.jpg, b.jpg", {"l.json": '{"train": [["a.jpg", "x"]], "test": [["b.jpg", "y"]]}'}),
        (
            "a.jpg, b.jpg",
            {"l.xlsx": workbook([["a", "x"]], [["b", "y"]], titles=["Train", "Test"])},
        ),
        ("x/a.jpg, y/b.jpg", {"splits.json": '{"train": ["x/a.jpg"], "test": ["y/b.jpg"]}'}),
        ("a.jpg, b.jpg", {"trainLabels.csv": "a,x\n", "val.txt": "b.jpg y\n"}),
        ("a.jpg, b.jpg", {"l.csv": "a,x\nb,y\n", "test.txt": "b\n"}),
        ("x/a.jpg, y/b.jpg", {"meta/train.txt": "x/a\n", "meta/test.txt": "y/b\n"}),
        ("train/a.jpg, test/b.jpg", {"labels.csv": "id,label\na,x\nb,y\n"}),
        ("train/a.jpg, test/a.jpg, test/b.jpg", {"train.csv": "a,x\n", "test.csv": "b,y\n"}),
    ],
)
def test_splits_are_kept_apart(paths, files):
    assert (labels(paths, files), labels(paths, files, "test")) == ("a:x", "b:y")


def test_a_sample_submission_gives_no_labels():
    files = {"train.csv": "id,label\na,x\n", "sampleSubmission.csv": "id,label\nb,x\n"}
    paths = "train/a.jpg, test/b.jpg"
    assert labels(paths, files) == "a:x"
    with pytest.raises(InvalidInputError, match=r"placeholders.*no test image has a label"):
        dataset(paths, files, "test")


def test_rows_and_images_that_give_nothing_are_listed():
    table = "file,label\na,x\nb,y\nc,NA\nd,#N/A\nlost,x\n"
    found = dataset("a.jpg, b.jpg, c.jpg, d.jpg, e.jpg", {"l.csv": table})
    assert [label for _, label in found.labelled] == ["x", "y"]
    assert {item.name: item.reason for item in found.skipped} == {
        "c.jpg": "l.csv, row 4 gives it no label.",
        "d.jpg": "l.csv, row 5 gives it no label.",
        "e.jpg": "It is not in l.csv.",
        "lost": "l.csv, row 6 names it, but there is no such image.",
    }
    assert found.notes == ["l.csv has images in column `file`, labels in column `label`."]


TWO_KINDS = "file,category,product\na.png,x,p\nb 2.PNG,y,q\n"
# The input, what its refusal says, the options that settle it, and what they then give.
AMBIGUOUS = [
    (
        IMAGES,
        CLEAN.encode("cp1252"),
        "row 3 is not UTF-8.*--encoding",
        {"encoding": "cp1252"},
        "a:007 b 2:café",
    ),
    ("é.jpg", "é.jpg,x\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "é:x"),
    (
        IMAGES,
        TWO_KINDS,
        r"--label-column.*`category` \(x, y\), `product`",
        {"label_column": "Product"},
        "a:p b 2:q",
    ),
    (
        IMAGES,
        "file,class,species\na,x,p\nb 2,y,q\n",
        "--label-column",
        {"label_column": "class"},
        "a:x b 2:y",
    ),
    (IMAGES, "a.png,x,p\nb 2.PNG,y,q\n", "--label-column", {"label_column": 3}, "a:p b 2:q"),
    (
        IMAGES,
        "file,width\na,8\nb 2,9\n",
        "Not used: `width`.*--label-column",
        {"label_column": "width"},
        "a:8 b 2:9",
    ),
    (
        IMAGES,
        "left,right,label\na,b 2,x\nb 2,a,y\n",
        "--file-column",
        {"file_column": "right"},
        "a:y b 2:x",
    ),
    (NUMBERED, "id,nr,label\n0,1,x\n1,0,y\n", "--file-column", {"file_column": "nr"}, "0:y 1:x"),
    (
        IMAGES,
        "file,label,split\na,x,0\nb 2,y,1\n",
        "'0'.*--split-column",
        {"split_column": "none"},
        "a:x b 2:y",
    ),
    (
        IN_FOLDERS,
        "file,dx\na,p\nb,q\nc,p\nd,q\n",
        "`dx`.*--level",
        {"level": -1},
        "a:x b:x c:y d:y",
    ),
    (
        IN_FOLDERS,
        "file,dx\na,p\nb,q\nc,p\nd,q\n",
        "--label-column",
        {"label_column": "dx"},
        "a:p b:q c:p d:q",
    ),
    (
        IN_FOLDERS,
        "file,category\na,p\nb,p\nc,p\nd,q\n",
        "`category`.*--level",
        {"level": 1},
        "a:x b:x c:y d:y",
    ),
    (
        IN_FOLDERS,
        "file,day,night\na,1,0\nb,0,1\nc,1,0\nd,0,1\n",
        "--labels-file.*--level",
        {"labels_file": "l.csv"},
        "a:day b:night c:day d:night",
    ),
    (
        IN_FOLDERS,
        "file,label\nq.jpg,p\n",
        "'q.jpg', match no image",
        {"level": 1},
        "a:x b:x c:y d:y",
    ),
    (
        IN_FOLDERS,
        "file,label\na,y\nb,x\nc,y\nd,y\n",
        "lies in the folder",
        {"labels_file": "l.csv"},
        "a:y b:x c:y d:y",
    ),
    (IN_FOLDERS, "file,label\na,x\n", "labels only 1 of 4", {"labels_file": "l.csv"}, "a:x"),
    (
        "p/a.png, q/a.png",
        "file,label\na.png,x\n",
        "could be p/a.png or q/a.png",
        {"level": 1},
        "a:p a:q",
    ),
    (
        "a.jpg, b.jpg, c.jpg",
        "file,tags\na,x\nb,y\nc,x y\n",
        "several labels",
        {"label_column": 2},
        "a:x b:y c:x y",
    ),
]


@pytest.mark.parametrize(("paths", "table", "message", "options", "expected"), AMBIGUOUS)
def test_a_refusal_names_the_option_that_chooses(paths, table, message, options, expected):
    with pytest.raises(InvalidInputError, match=message):
        dataset(paths, {"l.csv": table})
    assert labels(paths, {"l.csv": table}, **options) == expected


@pytest.mark.parametrize(
    ("files", "message", "options"),
    [
        (
            {"partition.csv": "file,partition\na,0\nb,2\nc,0\nd,1\n"},
            "partition=0",
            {"split_column": "partition=0"},
        ),
        (
            {"train1.txt": "a\nc\n", "test1.txt": "b\nd\n", "train2.txt": "b\nd\n"},
            "as folds do.*--labels-file",
            {"labels_file": "train1.txt"},
        ),
    ],
)
def test_splits_that_cannot_be_told_need_a_choice(files, message, options):
    with pytest.raises(InvalidInputError, match=message):
        dataset(IN_FOLDERS, files)
    assert labels(IN_FOLDERS, files, **options) == "a:x c:y"


@pytest.mark.parametrize(
    ("files", "message", "options"),
    [
        ({"train_test_split.txt": "1 1\n2 0\n"}, "for testing", {"split_column": "none"}),
        (
            {"coco.json": '{"images": [{"file_name": "a.jpg"}], "categories": []}'},
            "nested",
            {"level": 1},
        ),
    ],
)
def test_labels_or_splits_that_cannot_be_read_are_not_passed_over(files, message, options):
    with pytest.raises(InvalidInputError, match=message):
        dataset(IN_FOLDERS, files)
    assert labels(IN_FOLDERS, files, **options) == "a:x b:x c:y d:y"


def test_a_sheet_for_each_label_is_not_read_by_its_other_column():
    book = workbook([["a", "Monday"]], [["b 2", "Friday"]], titles=["cat", "dog"])
    with pytest.raises(InvalidInputError, match=r"the names cat, dog.*--label-column"):
        dataset(IMAGES, {"l.xlsx": book})


def test_label_files_that_disagree_need_a_choice():
    files = {"old.csv": "a,x\nb 2,y\n", "d/new.csv": "a,y\nb 2,y\n"}
    with pytest.raises(
        InvalidInputError, match=r"'y' in d/new\.csv.*'x' in old\.csv.*--labels-file"
    ):
        dataset(IMAGES, files)
    assert labels(IMAGES, files, labels_file="new.csv") == "a:y b 2:y"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("", {}, "gives no image a label"),
        ("file,label\n", {}, "gives no image a label"),
        ("file\na.png\n", {}, "no labels"),
        ("file,label\na.png,\n", {}, "row 2 gives it no label"),
        ("file,label\na.png,x,y\n", {}, "row 2 has a cell too many"),
        ("file,label\na,x\nb 2,x|y\n", {"label_column": "label"}, "row 3 has several labels"),
        ("file,label\na,\"['x', 'y']\"\nb 2,z\n", {}, "row 2 has several labels"),
        ("file,x,y\na,1,1\nb 2,0,1\n", {}, "row 2 has several labels"),
        ("file,label\na,x\na,y\nb 2,y\n", {}, "only one label"),
        (CLEAN, {"label_column": "kind"}, "has the column 'kind'"),
        (CLEAN, {"file_column": "path"}, "has no column 'path'"),
        (CLEAN, {"split_column": "fold"}, "has no column 'fold'"),
        (CLEAN, {"labels_file": "other.csv"}, r"There are: l\.csv"),
    ],
)
def test_a_label_file_that_cannot_be_used_is_refused_with_its_cause(table, options, message):
    with pytest.raises(InvalidInputError, match=message):
        dataset(IMAGES, {"l.csv": table}, **options)


def test_a_label_file_can_lie_outside_a_folder_but_never_outside_an_upload(tmp_path):
    write_folder(tmp_path, {"images/a.png": b"", "l.csv": b"file,label\na.png,x\n"})
    options = {"labels_file": tmp_path / "l.csv"}
    with open_dataset(tmp_path / "images", "train", ReadOptions(**options)) as found:
        assert [label for _, label in found.labelled] == ["x"]
    with pytest.raises(InvalidInputError, match="No label file in the input"):
        dataset("a.png", **options)

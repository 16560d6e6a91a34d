import pytest

from coen.data.dataset import open_dataset
from coen.errors import InvalidInputError
from tests.samples import data_of, digits, write_folder

A, B = data_of(digits("01", 1))
IMAGES = {"images/a.png": A, "images/b 2.PNG": B}
CLEAN = "file,label\nimages/a.png,007\nimages/b 2.PNG,café\n"


def read(tmp_path, sheet, files=IMAGES):
    data = sheet.encode() if isinstance(sheet, str) else sheet
    with open_dataset(write_folder(tmp_path, {**files, "labels.csv": data}), "train") as found:
        return [(label, file.read()) for file, label in found.labelled]


SHEETS = {
    "clean": CLEAN,
    "Excel UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "no heading": CLEAN.partition("\n")[2],
    "title and blank rows": "My photos,\n,\n" + CLEAN.replace("007\n", "007\n\n,\n") + ",\n",
    "more columns": ",Class,Note,File Name\n0,007,x,a.png\n1,café,y,b 2.PNG\n",
    "Windows paths": "path,label\nC:\\me\\images\\a.png,007\nC:\\me\\images\\b 2.PNG,café\n",
    "no extensions": 'id,label\n"a", "007"\n"b 2", "cafe\u0301"\n',
}


@pytest.mark.parametrize("sheet", SHEETS)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(tmp_path, sheet):
    assert read(tmp_path, SHEETS[sheet]) == [("007", A), ("café", B)]


def test_a_split_column_picks_the_training_rows(tmp_path):
    assert read(tmp_path, "file,label,split\na.png,x,train\nb 2.PNG,y,test\n") == [("x", A)]


def test_notes_beside_labelled_folders_are_not_labels(tmp_path):
    notes = "file,width,height\nx/a.png,8,8\ny/b.png,8,8\n"
    assert read(tmp_path, notes, {"x/a.png": A, "y/b.png": B}) == [("x", A), ("y", B)]


@pytest.mark.parametrize(
    ("sheet", "files", "message"),
    [
        (CLEAN.encode("cp1252"), IMAGES, "row 3 is not UTF-8"),
        ("", IMAGES, "gives no image a label"),
        ("file,label\n", IMAGES, "gives no image a label"),
        ("file\na.png\n", IMAGES, "gives no image a label"),
        ("file,label\nother.png,x\n", IMAGES, "gives no image a label"),
        ("file,label\na.png,\n", IMAGES, "row 2 gives it no label"),
        ("file,kind,colour\na.png,x,y\n", IMAGES, "no column is headed `label`"),
        ("file,label\na.png,x,y\n", IMAGES, "row 2 has a cell too many"),
        ("file,label\na.png,x\n", {"p/a.png": A, "q/a.png": B}, "could be p/a.png or q/a.png"),
        ("file,label\nx/a.png,y\ny/b.png,x\n", {"x/a.png": A, "y/b.png": B}, "lies in the folder"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_its_cause(tmp_path, sheet, files, message):
    with pytest.raises(InvalidInputError, match=message):
        read(tmp_path, sheet, files)

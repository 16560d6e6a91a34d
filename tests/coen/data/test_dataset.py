import io
import shutil
import struct
import unicodedata
import zipfile
import zlib

import pytest

from coen.data.dataset import open_dataset
from coen.errors import InvalidInputError
from tests.samples import data_of, digits, write_folder

A, B, C = data_of(digits("012", 1))
CLEAN = {"café/a.png": A, "猫/b.png": B}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def read(source, split="train"):
    with open_dataset(io.BytesIO(source) if isinstance(source, bytes) else source, split) as found:
        return [(label, file.read()) for file, label in found.labelled]


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


LAYOUTS = {
    "clean": CLEAN,
    "wrapped": under("photos", CLEAN),
    "wrapped twice, with notes": {**under("a/b", CLEAN), "a/README": b"hi", "a/b/x.txt": b"hi"},
    "litter": {**CLEAN, "__MACOSX/猫/._b.png": b"x", "猫/.DS_Store": b"x", "猫/Thumbs.db": b"x"},
    "decomposed accents": {unicodedata.normalize("NFD", n): d for n, d in CLEAN.items()},
    "backslashes": {name.replace("/", "\\"): data for name, data in CLEAN.items()},
    "sub-folders": {"café/2026/a.PNG": A, "猫/b": B},
    "splits": {**under("d/train", CLEAN), "d/val/other/c.png": C, "d/README.md": b"hi"},
}


@pytest.mark.parametrize("packing", ["folder", "zip", "tar", "gztar", "zstdtar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_usual_layout_reads_as_the_clean_one(tmp_path, layout, packing):
    source = write_folder(tmp_path / "source", LAYOUTS[layout])
    if packing != "folder":
        source = tmp_path / shutil.make_archive(tmp_path / "packed", packing, source)
    assert read(source) == [("café", A), ("猫", B)]


def test_evaluation_reads_the_test_split():
    assert read(zipped(LAYOUTS["splits"]), "test") == [("other", C)]


def test_train_and_test_are_labels_where_they_hold_images():
    files = {"test/a.png": A, "train/b.png": B, "train/steam/c.png": C}
    assert read(zipped(files)) == [("test", A), ("train", B), ("train", C)]


def test_one_label_is_not_taken_for_a_wrapper():
    assert read(zipped({"cat/a.png": A})) == [("cat", A)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "No labelled images"),
        ({"a.png": A}, "No labelled images"),
        ({"Cat/a.png": A, "cat /b.png": B}, "differ only in case or spaces"),
        ({"x/a.png": A, "x/y/b.png": B}, "one label or a folder of labels"),
        ({"train/x/a.png": A, "y/b.png": B}, "looks like a split"),
        ({"test/x/a.png": A, "val/x/b.png": B}, "no train/ folder"),
        ({"\x1b[2J/a.png": A}, "control character"),
        ({"x" * 300 + "/a.png": A}, "over 255 characters"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_cause(files, message):
    with pytest.raises(InvalidInputError, match=message):
        read(zipped(files))


def with_stored_names(entries):
    """A zip of (name's bytes, extra field, data), with no entry flagged as UTF-8."""
    stand_ins = {name: chr(65 + n) * len(name) for n, (name, _, _) in enumerate(entries)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, extra, data in entries:
            info = zipfile.ZipInfo(stand_ins[name])
            info.extra = extra
            archive.writestr(info, data)
    packed = buffer.getvalue()
    for name, stand_in in stand_ins.items():
        packed = packed.replace(stand_in.encode(), name)
    return packed


def unicode_path(stored, name):
    return struct.pack("<HHBL", 0x7075, 5 + len(name), 1, zlib.crc32(stored)) + name


def test_utf8_names_without_the_flag_beside_a_folder_in_a_code_page():
    entries = [("café/".encode("cp437"), b"", b""), ("café/a.png".encode(), b"", A)]
    assert read(with_stored_names(entries)) == [("café", A)]


@pytest.mark.parametrize(("label", "code_page"), [("café", "cp437"), ("猫", "shift_jis")])
def test_a_unicode_path_field_gives_the_name(label, code_page):
    stored = (name := f"{label}/a.png").encode(code_page)
    entry = (stored, unicode_path(stored, name.encode()), A)
    assert read(with_stored_names([entry])) == [(label, A)]


def test_a_file_named_only_in_a_code_page_is_refused():
    with pytest.raises(InvalidInputError, match="not UTF-8"):
        read(with_stored_names([("café/a.png".encode("cp437"), b"", A)]))


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar", "zstdtar"])
@pytest.mark.parametrize("kept", [0.3, 0.5, 0.7])
def test_an_archive_cut_short_is_refused(tmp_path, packing, kept):
    files = {f"{label}/{n}.png": data for n, (label, data) in enumerate(digits("01", 40))}
    folder = write_folder(tmp_path / "source", files)
    whole = (tmp_path / shutil.make_archive(tmp_path / "packed", packing, folder)).read_bytes()
    # A tar that is cut between two members looks whole, but for its end marker.
    with pytest.raises(InvalidInputError, match=r"cut short|not a whole"):
        read(whole[: int(len(whole) * kept) // 512 * 512])


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD]
)
def test_a_zip_s_damaged_file_is_named_as_unreadable_in_any_compression(method):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("x/a.png", A)
    whole, start = buffer.getvalue(), 30 + len("x/a.png")
    assert read(whole) == [("x", A)]
    with pytest.raises(InvalidInputError, match="cannot be read"):
        read(whole[:start] + b"\xff" * 8 + whole[start + 8 :])

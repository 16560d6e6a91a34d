import io
import shutil
import struct
import unicodedata
import zipfile
import zlib

import inflate64
import pytest

from coen.data.dataset import open_dataset
from coen.errors import InvalidInputError
from coen_schema.reading import ReadOptions
from tests.samples import data_of, digits, encode, photo, write_folder

A, B, C = data_of(digits("012", 1))
CLEAN = {"café/a.png": A, "猫/b.png": B}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def read(source, split="train", **options):
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    with open_dataset(source, split, ReadOptions(**options)) as found:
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
    "named as others": {"café/a.bin": A, "猫/b.txt": B, "猫/cars.txt": b"BMW"},
    "splits": {**under("d/train", CLEAN), "d/val/other/c.png": C, "d/README.md": b"hi"},
}


@pytest.mark.parametrize("packing", ["folder", "zip", "tar", "gztar", "zstdtar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_usual_layout_reads_as_the_clean_one(tmp_path, layout, packing):
    source = write_folder(tmp_path / "source", LAYOUTS[layout])
    if packing != "folder":
        source = tmp_path / shutil.make_archive(tmp_path / "packed", packing, source)
    assert read(source) == [("café", A), ("猫", B)]


def with_stored_names(entries, system=3):
    """A zip of (name's bytes, extra field, data), with no entry flagged as UTF-8."""
    stand_ins = {name: chr(65 + n) * len(name) for n, (name, _, _) in enumerate(entries)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, extra, data in entries:
            info = zipfile.ZipInfo(stand_ins[name])
            info.extra, info.create_system = extra, system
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


@pytest.mark.parametrize(
    ("label", "code_page"), [("café", "cp850"), ("表", "shift_jis"), ("猫", "gbk")]
)
def test_a_label_in_a_code_page_needs_the_encoding(label, code_page):
    """The first ends in a backslash's byte in Shift JIS, and the second is valid UTF-8 in GBK."""
    packed = with_stored_names([(f"{label}/a.png".encode(code_page), b"", A)], system=0)
    with pytest.raises(InvalidInputError, match="--encoding"):
        read(packed)
    assert read(packed, encoding=code_page) == [(label, A)]


def test_a_name_that_passes_as_utf8_is_read_like_those_beside_it():
    entries = [("猫/a.png".encode("gbk"), b"", A), ("狗/b.png".encode("gbk"), b"", B)]
    assert read(with_stored_names(entries), encoding="gbk") == [("狗", B), ("猫", A)]


def test_an_image_s_own_name_may_be_in_any_code_page():
    packed = with_stored_names([("red/café.png".encode("cp850"), b"", A)], system=0)
    assert read(packed) == [("red", A)]


def test_a_folder_s_names_can_be_in_a_code_page_too(tmp_path):
    write_folder(tmp_path, {"caf\udce9/a.png": A})
    assert read(tmp_path, encoding="cp1252") == [("café", A)]


def deflate64(name, data):
    deflater = inflate64.Deflater()
    packed = bytearray(zipped({name: deflater.deflate(data) + deflater.flush()}))
    for method in (8, packed.rindex(b"PK\1\2") + 10):  # In the entry's header, and in the index.
        struct.pack_into("<H", packed, method, 9)
        struct.pack_into("<L", packed, method + 6, zlib.crc32(data))
        struct.pack_into("<L", packed, method + 14, len(data))
    return bytes(packed)


def test_deflate64_is_read_and_checked():
    data = encode(photo(), "BMP")
    packed = deflate64("x/a.bmp", data)
    assert read(packed) == [("x", data)]
    with pytest.raises(InvalidInputError, match="cannot be read"):
        read(packed[:5000] + b"\0\0\0" + packed[5003:])


def test_archives_inside_are_folders_of_their_name():
    inner = {"café.zip": zipped({"a.png": A}), "猫.ZIP": zipped({"猫/b.png": B})}
    assert read(zipped(inner)) == [("café", A), ("猫", B)]
    with pytest.raises(InvalidInputError, match=r"x\.zip: This is not a whole"):
        read(zipped({**inner, "x.zip": b"cut"}))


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

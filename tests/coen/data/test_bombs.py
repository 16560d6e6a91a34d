"""Small archives that unpack to gigabytes, read in a process with little memory."""

import gzip
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.samples import digits

MIB = bytes(2**20)
CAPPED = """
import resource, sys, psutil
from pathlib import Path
from coen.data.dataset import open_dataset
from coen.data.preprocessing import PREPROCESSING
from coen.data.screening import dry_run
from coen.errors import InvalidInputError
cap = psutil.Process().memory_info().data + 200 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
try:
    with open_dataset(Path(sys.argv[1]), "train") as dataset:
        dry_run(dataset, [], PREPROCESSING)
except InvalidInputError as error:
    print(error)
"""


def large_files(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as zip, zip.open("x/a.png", "w") as file:
        file.writelines([digits("0", 1)[0].data, *[MIB] * 400])


def false_size(path):
    large_files(path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<L", data, data.rindex(b"PK\1\2") + 24, 100)
    path.write_bytes(data)


def nested(path):
    large_files(inner := path.with_name("inner"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(inner, "x.zip")


def tar_of(kind, mib):
    def write(path):
        member = tarfile.TarInfo("x/a.png")
        member.type, member.size = kind, mib * 2**20
        path.write_bytes(gzip.compress(member.tobuf()) + gzip.compress(MIB) * (mib + 1))

    return write


BOMBS = {
    "large files": (large_files, "far more than images do"),
    "a false size": (false_size, "cannot be read"),
    "a zip in a zip": (nested, "far more than images do"),
    "a large file in a tar": (tar_of(tarfile.REGTYPE, 2000), "far more than images do"),
    "a long name": (tar_of(tarfile.GNUTYPE_LONGNAME, 250), "header in the tar"),
    "a long header": (tar_of(tarfile.XHDTYPE, 250), "header in the tar"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_it_is_refused_in_little_memory(name, tmp_path):
    write, cause = BOMBS[name]
    write(tmp_path / "bomb")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path / "bomb"], capture_output=True, text=True
    )
    assert cause in done.stdout, done.stderr[-500:]

"""Inputs written as a line of paths. Finding labels goes by names, so the images are empty."""

import io

from coen.data.dataset import find_labelled
from coen.data.files import open_files
from coen_schema.reading import ReadOptions
from tests.coen.data.test_files import zipped


def dataset(paths, files=None, split="train", known=(), **options):
    """`paths` are separated by commas, and `files` has the contents of further ones."""
    names = [name.strip() for name in paths.split(",") if name.strip()]
    with open_files(io.BytesIO(zipped(dict.fromkeys(names, b"") | (files or {})))) as contents:
        return find_labelled(contents, split, ReadOptions(**options), known)


def labels(*arguments, **options):
    """Returns `stem:label` for each image, in the order of the stems."""
    found = dataset(*arguments, **options).labelled
    return " ".join(sorted(f"{file.parts[-1].rpartition('.')[0]}:{label}" for file, label in found))

"""Which file has which label, in a folder or archive of `<label>/<image>` or with a CSV."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from coen.data.files import File, image_files, open_files
from coen.data.images import decode
from coen.data.label_sheet import is_sheet, read_sheets
from coen.data.labels import check_labels, normalised
from coen.data.limits import MAX_IMAGE_BYTES
from coen.data.splits import SPLIT_NAMES, MissingSplitError, Split
from coen.errors import InvalidInputError
from coen_schema.report import Skipped


@dataclass(frozen=True)
class Dataset:
    labelled: list[tuple[File, str]]
    skipped: list[Skipped]

    def check_has_an_image(self) -> None:
        if not any(_is_image(file) for file, _ in self.labelled):
            file, _ = self.labelled[0]
            raise InvalidInputError(f"No file is a usable image. {file.name}: {_flaw(file)}")


type Source = Path | IO[bytes] | Dataset


@contextmanager
def open_dataset(source: Source, split: Split) -> Iterator[Dataset]:
    if isinstance(source, Dataset):
        yield source
        return
    with open_files(source) as files:
        yield find_labelled(files, split)


def find_labelled(files: list[File], split: Split) -> Dataset:
    """Labels the files by CSV or by folder. Where there are splits, it takes only `split`."""
    if listed := read_sheets(files, split):
        check_labels(label for _, label in listed[0])
        return Dataset(*listed)
    depth = 0
    while (folder := _folder_to_enter(files, depth, split)) is not None:
        files = [f for f in files if len(f.parts) <= depth + 1 or f.parts[depth] == folder]
        depth += 1
    labelled = [(file, file.parts[depth]) for file in files if len(file.parts) > depth + 1]
    if not labelled:
        raise InvalidInputError(
            "No labelled images were found. Put each image in a folder named for its label: "
            "<label>/<image>. Or add a CSV with the columns `file` and `label`."
        )
    check_labels(label for _, label in labelled)
    loose = [file for file in files if len(file.parts) <= depth + 1]
    sheet = next(filter(is_sheet, loose), None)
    if sheet and len({label for _, label in labelled}) == 1:
        # Most likely a failed export beside a folder such as images/, which is then no label.
        raise InvalidInputError(
            f"{sheet.name} gives no image a label. It needs the columns `file` and `label`. "
            f"If all the images are {labelled[0][1]!r}, remove it."
        )
    reason = "The file is not in a label's folder."
    return Dataset(labelled, [Skipped(name=file.name, reason=reason) for file in loose])


def single_image(source: Path | IO[bytes], label: str, name: str | None) -> Dataset:
    """Returns a dataset of one image, named by `name`, or else its file, or else its hash."""
    if isinstance(source, Path):
        name = name or source.name
        data = image_files(source)[0].read() if not source.is_dir() else b""
    else:
        data = source.read(MAX_IMAGE_BYTES)
    name = normalised(name or hashlib.sha256(data).hexdigest()[:12])
    return Dataset([(File((name,), partial(io.BytesIO, data)), normalised(label))], [])


def _folder_to_enter(files: list[File], depth: int, split: Split) -> str | None:
    """The wrapping or split folder at this depth, or None if the folders here are the labels."""
    folders = sorted({file.parts[depth] for file in files if len(file.parts) > depth + 1})
    nested = {file.parts[depth] for file in files if len(file.parts) > depth + 2}
    splits = [
        folder
        for folder in folders
        if any(folder.lower() in names for names in SPLIT_NAMES.values())
        and folder in nested
        and not _image_directly_in(folder, files, depth)  # "train" is also a fine label.
    ]
    if len(folders) == 1 and nested:
        if image := _image_directly_in(folders[0], files, depth):
            raise InvalidInputError(
                f"{folders[0]!r} holds both folders and the image {image.name!r}, so it could be "
                "one label or a folder of labels. Move the images so that it holds only one kind."
            )
        return folders[0]
    if not splits:
        return None
    for folder in folders:
        if folder not in splits and any(_is_image(f) for f in files if folder in f.parts[depth:-1]):
            raise InvalidInputError(
                f"{splits[0]!r} looks like a split, but {folder!r} beside it like a label. "
                "Give the one folder that holds the labels."
            )
    by_name = {folder.lower(): folder for folder in splits}
    for name in SPLIT_NAMES[split]:
        if name in by_name:
            return by_name[name]
    raise MissingSplitError(
        f"There is no {split}/ folder beside {', '.join(splits)}. Give the one folder to use."
    )


def _image_directly_in(folder: str, files: list[File], depth: int) -> File | None:
    inside = (file for file in files if file.parts[depth:-1] == (folder,))
    return next(filter(_is_image, inside), None)


def _is_image(file: File) -> bool:
    return _flaw(file) is None


def _flaw(file: File) -> str | None:
    try:
        decode(file.read(), size=1)
    except InvalidInputError as error:
        return str(error)
    return None

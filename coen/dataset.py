"""Which file has which label, in a folder or archive of `<label>/<image>`."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from coen.errors import InvalidInputError
from coen.files import File, open_files
from coen.images import decode
from coen.report import Skipped

MAX_LABEL_LENGTH = 255

Split = Literal["train", "test"]
_SPLIT_FOLDERS = {"train": ("train",), "test": ("test", "val", "valid", "validation")}


@dataclass(frozen=True)
class Dataset:
    labelled: list[tuple[File, str]]
    skipped: list[Skipped]

    def check_has_an_image(self) -> None:
        if not any(_is_image(file) for file, _ in self.labelled):
            file, _ = self.labelled[0]
            raise InvalidInputError(f"No file is a usable image. {file.name}: {_flaw(file)}")


@contextmanager
def open_dataset(source: Path | IO[bytes], split: Split) -> Iterator[Dataset]:
    """The labelled files. Where there are `train/` and `test/` folders, those of `split`."""
    with open_files(source) as files:
        depth = 0
        while (folder := _folder_to_enter(files, depth, split)) is not None:
            files = [f for f in files if len(f.parts) <= depth + 1 or f.parts[depth] == folder]
            depth += 1
        labelled = [(file, file.parts[depth]) for file in files if len(file.parts) > depth + 1]
        if not labelled:
            raise InvalidInputError(
                "No labelled images were found. Put each image in a folder named for its label: "
                "<label>/<image>."
            )
        check_labels(label for _, label in labelled)
        loose = [file for file in files if len(file.parts) <= depth + 1]
        reason = "The file is not in a label's folder."
        yield Dataset(labelled, [Skipped(name=file.name, reason=reason) for file in loose])


def check_labels(labels: Iterable[str]) -> None:
    """Refuses labels that cannot be shown as text, or that could be two spellings of one."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
            raise InvalidInputError(
                f"The label {label!a} holds a control character or is not UTF-8. Rename its folder."
            )
        if not label.strip() or len(label) > MAX_LABEL_LENGTH:
            raise InvalidInputError(
                f"The label {label[:40]!r} is blank or over {MAX_LABEL_LENGTH} characters. "
                "Rename its folder."
            )
        twin = spellings.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            raise InvalidInputError(
                f"The labels {twin!r} and {label!r} differ only in case or spaces. "
                "Spell them alike if they are one label, or name them apart if they are two."
            )


def _folder_to_enter(files: list[File], depth: int, split: Split) -> str | None:
    """The wrapping or split folder at this depth, or None if the folders here are the labels."""
    folders = sorted({file.parts[depth] for file in files if len(file.parts) > depth + 1})
    nested = {file.parts[depth] for file in files if len(file.parts) > depth + 2}
    splits = [
        folder
        for folder in folders
        if any(folder.lower() in names for names in _SPLIT_FOLDERS.values())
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
    for name in _SPLIT_FOLDERS[split]:
        if name in by_name:
            return by_name[name]
    raise InvalidInputError(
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

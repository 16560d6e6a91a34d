"""Labelling images by their folders."""

from collections import Counter
from collections.abc import Collection, Mapping

from coen.data.files import File
from coen.data.labelled import Dataset
from coen.data.labelling import levels
from coen.data.labelling.selection import select, skipped_beside
from coen.data.labelling.splits import Part, Place, Split, named_part
from coen.errors import InvalidInputError
from coen.wording import count, some
from coen_schema.reading import Skipped


def by_folders(
    places: Mapping[File, Place],
    parts: Mapping[File, Part | None],
    split: Split,
    level: int | None,
    known: Collection[str],
) -> Dataset:
    paths = {image: place.folders for image, place in places.items()}
    tops = {image.parts[:-1][-1:] for image in places}
    if not any(paths.values()) and all(tops) and (level or all(x in known for (x,) in tops)):
        # The folders that hold the images are no splits, then, but labels such as `train`.
        paths = {image: image.parts[:-1] for image in places}
        parts = {x: None if part == named_part(x.parts[-2]) else part for x, part in parts.items()}
    chosen, notes = select(parts, [image for image, path in paths.items() if path], split)
    images = {image: path for image, path in paths.items() if parts[image] in chosen}
    counts = Counter(filter(None, images.values()))
    if not counts:
        raise _no_label_folders(places)
    level = level or levels.choose_level(counts, known)
    if abs(level) > (deepest := max(map(len, counts))):
        raise InvalidInputError(f"There is no level {level}: the deepest folder is at {deepest}.")
    labels = levels.labels_at(level, counts)
    labelled = [(image, labels[path]) for image, path in images.items() if path in labels]
    loose = [image for image, path in images.items() if path not in labels]
    if len(loose) > len(labelled):
        raise InvalidInputError(
            f"{count(len(loose), 'image')}, such as {loose[0].name}, are in no label's folder, and "
            f"only {len(labelled):,} are in one. Give each a folder, or list them in a CSV."
        )
    image, label = labelled[0]
    notes.insert(0, f"The labels are the folders at level {level}: {image.name} is {label!r}.")
    if level > 0 and any(len(path) > level for path in labels):
        notes.insert(1, "Images in a label's sub-folders belong to that label.")
    skipped = [Skipped(name=x.name, reason="The file is not in a label's folder.") for x in loose]
    return Dataset(labelled, skipped + skipped_beside(parts), notes)


def _no_label_folders(places: Mapping[File, Place]) -> InvalidInputError:
    names = some(sorted({repr(image.parts[-2]) for image in places if len(image.parts) > 1}))
    splits = f" {names}: a split is no label, unless you give `--level -1`." * bool(names)
    return InvalidInputError(
        "No labelled images were found. Put each image in a folder named for its label: "
        f"<label>/<image>. Or add a CSV with the columns `file` and `label`.{splits}"
    )

"""Which level of folders is the labels."""

from collections import Counter
from collections.abc import Collection, Mapping

from coen.data.labelling.names import is_container, is_date, is_derived
from coen.data.labelling.splits import Folder, plain_part
from coen.data.labels import is_undecoded, printable
from coen.errors import InvalidInputError
from coen.wording import some

_STRAYS = 0.2
"""Up to this share of a folder's images, those beside its sub-folders are previews."""

type Labels = dict[Folder, str]


def labels_at(level: int, images: Mapping[Folder, int]) -> Labels:
    """Returns each folder's label. A branch that ends above the level keeps its last name."""
    parents = {folder[:n] for folder in images for n in range(len(folder))}
    return {
        folder: folder[min(level, len(folder)) - 1 if level > 0 else max(level, -len(folder))]
        for folder in images
        if folder and (len(folder) >= level or folder not in parents)
    }


def choose_level(images: Mapping[Folder, int], known: Collection[str]) -> int:
    """Returns the one level that can be the labels. `images` counts those of each folder."""
    _check_names(images)
    readings: dict[int, Labels] = {}
    wrappers = []
    for level in range(1, max(map(len, images)) + 1):
        names = {folder[level - 1] for folder in images if len(folder) >= level}
        labels = labels_at(level, images)
        is_known = all(label in known for label in labels.values())
        if labels in readings.values() or (
            all(is_container(x) or is_derived(x) for x in names) and not is_known
        ):
            continue
        if len(set(labels.values())) == 1 and _holds_only_folders(level, images):
            wrappers.append(level)
        elif is_known or not (readings and _is_inside_labels(level, max(readings), names, images)):
            readings[level] = labels
    if taught := [n for n, own in readings.items() if all(x in known for x in own.values())]:
        readings = {level: readings[level] for level in taught}
    elif readings:
        # A wrapper may be a label that was sent alone.
        is_dated = all(map(is_date, readings[min(readings)].values()))
        for level in wrappers:
            labels = labels_at(level, images)
            if is_dated or all(label in known for label in labels.values()):
                readings[level] = labels
    if not readings:
        raise _no_label(images)
    if len(readings) > 1:
        raise _several(readings)
    ((level, labels),) = readings.items()
    _check_no_split(level, labels, known)
    return level


def _check_names(folders: Collection[Folder]) -> None:
    if name := next((name for folder in folders for name in folder if is_undecoded(name)), None):
        raise InvalidInputError(
            f"The folder name {printable(name)!r} is not known to be UTF-8, so its label could be "
            "misread. Give the names' encoding, such as `--encoding cp850`, `gbk`, `shift_jis` or "
            "`utf-8`."
        )


def _direct_shares(level: int, images: Mapping[Folder, int]) -> list[float]:
    """For each folder of the level that has sub-folders, the share of its images not in one."""
    below: Counter[Folder] = Counter()
    for folder, number in images.items():
        if len(folder) > level:
            below[folder[:level]] += number
    return [images.get(x, 0) / (images.get(x, 0) + number) for x, number in below.items()]


def _holds_only_folders(level: int, images: Mapping[Folder, int]) -> bool:
    return max(_direct_shares(level, images), default=1) <= _STRAYS


def _is_inside_labels(
    level: int, above: int, names: set[str], images: Mapping[Folder, int]
) -> bool:
    """Whether these folders only sort the images of the labels at the level `above`."""
    if all(map(is_date, names)):
        return True
    is_one_label = len(set(labels_at(above, images).values())) == 1
    return not is_one_label and min(_direct_shares(level - 1, images)) > _STRAYS


def _check_no_split(level: int, labels: Labels, known: Collection[str]) -> None:
    nested = {label for folder, label in labels.items() if len(folder) > level}
    for label in sorted(set(labels.values()).difference(known)):
        # A vehicle, and the opposite of `invalid`.
        if plain_part(label) and (label in nested or label.lower() not in ("train", "valid")):
            raise InvalidInputError(
                f"{label!r} looks like a split, but the folders beside it like labels. If it is a "
                f"label too, give `--level {level}`. Otherwise send only the labels' folders."
            )


def _several(readings: Mapping[int, Labels]) -> InvalidInputError:
    choices = [
        f"`--level {level}` for {some(sorted(set(labels.values())))}"
        for level, labels in sorted(readings.items())
    ]
    return InvalidInputError(
        "The folders have sub-folders, and more than one level could be the labels. "
        f"Choose {'; or '.join(choices)}."
    )


def _no_label(images: Mapping[Folder, int]) -> InvalidInputError:
    deepest = max(images, key=len)
    return InvalidInputError(
        f"No image has a label: {deepest[-1]!r} does not look like one. Put each image in a folder "
        "named for its label, or add a CSV with the columns `file` and `label`. If "
        f"{deepest[-1]!r} is a label, give `--level {len(deepest)}`."
    )

"""Telling the splits of a data set from its labels."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from coen.data.labelling.names import is_container, is_derived, words
from coen.errors import InvalidInputError

Split = Literal["train", "test"]
"""What is wanted of an input."""
Part = Literal["train", "test", "validation", "unlabelled", "unlisted", "other"]
"""Where an image belongs. `other` is a folder beside the data, such as masks/."""
type Folder = tuple[str, ...]

_PARTS: dict[Part, str] = {
    "train": "train training trainings trainval apprentissage entraînement entrenamiento treino "
    "addestramento обучающая 训练 訓練 学習",
    "test": "test testing holdout prueba teste тестовая 测试 テスト",
    "validation": "val valid validation validate dev eval evaluation validierung validierungs "
    "validación validação 验证 検証",
    "unlabelled": "unlabeled unlabelled pred predict prediction predictions inference",
}
_WORDS = {
    word + ending: part
    for part, own in _PARTS.items()
    for word in own.split()
    for ending in ("", "set", "data", "images", "daten", "集")
}


class MissingSplitError(InvalidInputError):
    """The data has splits, but not the one that is wanted."""


class Place(NamedTuple):
    part: Part | None
    folders: Folder
    """Those that could be labels: neither a split, nor what wraps all of the splits."""


def named_part(name: str) -> Part | None:
    """Returns the one split that a name such as `train_labels.csv` mentions."""
    parts = {_WORDS[word] for word in words(name) if word in _WORDS}
    return parts.pop() if len(parts) == 1 else None


def plain_part(name: str) -> Part | None:
    """Returns the split of a name that says nothing else: `train2017`, but not `train station`."""
    return None if _rest(name) else named_part(name)


def find_places(folders: Collection[Folder]) -> dict[Folder, Place]:
    """Returns the place of the images in each folder."""
    parts: dict[Folder, Part] = {}
    left_out: dict[Folder, set[int]] = defaultdict(set)
    for depth in range(max(map(len, folders))):
        deep = [folder for folder in folders if len(folder) > depth]
        found = _splits_at(depth, deep, folders)
        is_wrapped = len({folder[:depth] for folder in folders}) == 1
        for folder in deep:
            if (head := folder[: depth + 1]) in found:
                left_out[folder].update(range(0 if is_wrapped else depth, depth + 1))
                if (part := found[head]) and (folder not in parts or part == "other"):
                    parts[folder] = part
    return {
        folder: Place(
            parts.get(folder), tuple(x for n, x in enumerate(folder) if n not in left_out[folder])
        )
        for folder in folders
    }


def _splits_at(
    depth: int, deep: list[Folder], folders: Collection[Folder]
) -> dict[Folder, Part | None]:
    """Returns the folders at this depth that are no labels. A lone split has no part."""
    heads = {folder[: depth + 1] for folder in deep}
    holders = {head[:-1] for head in heads if is_container(head[-1])} | set(filter(None, folders))
    derived = {head for head in heads if is_derived(head[-1]) and head[:-1] in holders}
    found: dict[Folder, Part | None] = dict.fromkeys(derived, "other")
    names = {head[-1] for head in heads - derived}
    alike = defaultdict(set)
    for name in filter(named_part, names):
        alike[_rest(name)].add(name)
    # `seg_train` is a split beside `seg_test`, and `freight train` is a label.
    splits = {x for own in alike.values() if len(set(map(named_part, own))) > 1 for x in own}
    is_nested = any(len(folder) > depth + 1 and folder[depth] in splits for folder in deep)
    if is_nested or len(splits) > len(names - splits):
        parents = {head[:-1] for head in heads if head[-1] in splits}
        for head in (head for head in heads if head[:-1] in parents):
            found[head] = named_part(head[-1]) if head[-1] in splits else "other"
    elif all(map(plain_part, names)):
        for head in heads - derived:
            found[head] = None if len(deep) == len(folders) else plain_part(head[-1])
    else:  # test/cat beside cat.
        for folder in (x for x in deep if len(x) > depth + 1 and x[depth + 1] in names):
            if (part := plain_part(folder[depth])) not in (None, "train"):
                found[folder[: depth + 1]] = part
    return found


def _rest(name: str) -> tuple[str, ...]:
    return tuple(x for x in words(name) if x not in _WORDS and not is_container(x))

"""Changing what a model has learnt, without the images."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from coen.errors import ConflictError, InvalidInputError, NotFoundError
from coen.knowledge import Knowledge
from coen.labels import check_labels, normalised
from coen.memory import Example
from coen.order import Edit
from coen.store.versions import Versions
from coen.wording import some


def edited(knowledge: Knowledge, edit: Edit, versions: Versions) -> Knowledge:
    if edit == Edit():
        raise InvalidInputError(f"The edit is empty. Give one of: {', '.join(Edit.model_fields)}.")
    for task in edit.drop_tasks:
        knowledge = _drop_task(knowledge, versions.find_task(task).task, versions)
    for task in edit.apply_tasks:
        knowledge = _apply_task(knowledge, versions.find_task(task).version, versions)
    if edit.drop_images:
        unwanted = find_images(knowledge.memory.examples, edit.drop_images)
        knowledge = knowledge.without(knowledge.memory.among(unwanted))
    if edit.drop_labels:
        knowledge = knowledge.without(_with_labels(knowledge, edit.drop_labels))
    if edit.relabel:
        knowledge = _relabel(knowledge, edit.relabel)
    if edit.rename:
        knowledge = _rename(knowledge, edit.rename, merge=False)
    if edit.merge:
        knowledge = _rename(knowledge, edit.merge, merge=True)
    if not len(knowledge.memory):
        raise ConflictError("That would leave the model no image. Delete the model instead.")
    check_labels(example.label for example in knowledge.memory.examples)
    return knowledge


def find_images(examples: Sequence[Example], names: Collection[str]) -> list[Example]:
    """The one image that each name means."""
    exact, by_ending = defaultdict(list), defaultdict(list)
    for example in examples:
        exact[example.sha256].append(example)
        exact[ending := example.name].append(example)
        while ending := ending.partition("/")[2]:
            by_ending[ending].append(example)
    found = []
    for name in map(normalised, names):
        matches = exact[name] or by_ending[name]
        if not matches:
            raise NotFoundError(f"The model holds no image {name!r}. List its images to see all.")
        if len(matches) > 1:
            choices = some([f"{x.sha256} ({x.name}, {x.label})" for x in matches])
            raise ConflictError(f"{name!r} names several images. Give one's SHA-256: {choices}.")
        found.append(matches[0])
    return found


def _drop_task(knowledge: Knowledge, task: str, versions: Versions) -> Knowledge:
    brought = knowledge.memory.mask(lambda example: example.task == task)
    if not brought.any():
        raise ConflictError(f"The active version holds no image of the task {task}.")
    rest = knowledge.without(brought)
    # Images that the task only moved belong to an earlier task, and get their old label back.
    try:
        manifest = versions.version(versions.find_task(task).version)
        if not (manifest.report.relabelled and manifest.parent):
            return rest
        earlier = Knowledge.from_files(versions.files(versions.version(manifest.parent)))
    except NotFoundError:
        return rest  # What they were before has been pruned or purged.
    return rest.adopting(earlier, earlier.memory.among(knowledge.memory[brought].examples))


def _apply_task(knowledge: Knowledge, version: int, versions: Versions) -> Knowledge:
    manifest = versions.version(version)
    if manifest.recipe != versions.version(None).recipe:
        raise ConflictError(f"Version {version} has another recipe, {manifest.recipe!r}.")
    source = Knowledge.from_files(versions.files(manifest))
    brought = source.memory.mask(lambda example: example.task == manifest.task)
    if manifest.report.kind not in ("learn", "correct") or not brought.any():
        raise ConflictError(f"The task that made version {version} brought no images to apply.")
    held = {(example.sha256, example.label) for example in knowledge.memory.examples}
    news = brought & source.memory.mask(lambda example: (example.sha256, example.label) not in held)
    if not news.any():
        raise ConflictError(f"The active version already holds the task of version {version}.")
    knowledge = knowledge.adopting(source, news)
    if manifest.report.replace:
        labels = set(manifest.report.labels)
        knowledge = knowledge.replacing([x for x in source.memory.examples if x.label in labels])
    return knowledge


def _relabel(knowledge: Knowledge, labels: Mapping[str, str]) -> Knowledge:
    images = find_images(knowledge.memory.examples, labels)
    new_label = dict(zip(images, map(normalised, labels.values()), strict=True))
    moved = knowledge.memory[knowledge.memory.among(images)]
    examples = [example._replace(label=new_label[example]) for example in moved.examples]
    return knowledge.adding(replace(moved, examples=examples), {}).pinning(examples)


def _rename(knowledge: Knowledge, names: Mapping[str, str], merge: bool) -> Knowledge:
    names = {normalised(old): normalised(new) for old, new in names.items()}
    memory = knowledge.memory
    renamed = _with_labels(knowledge, names)
    staying = {example.label for example in memory[~renamed].examples}
    for old, new in names.items():
        if merge and new not in staying:
            raise NotFoundError(f"There is no other label {new!r} for {old!r} to join. Rename it.")
        if not merge and (new in staying or list(names.values()).count(new) > 1):
            raise ConflictError(f"{new!r} would name two labels. To make them one, merge them.")
    examples = [x._replace(label=names.get(x.label, x.label)) for x in memory.examples]
    knowledge = replace(knowledge, memory=replace(memory, examples=examples))
    # Merged images may be near-duplicates of their new label's, so they are grouped afresh.
    return knowledge.adding(knowledge.memory[renamed], {}) if merge else knowledge


def _with_labels(knowledge: Knowledge, labels: Collection[str]) -> Tensor:
    wanted = set(map(normalised, labels))
    if missing := wanted - {example.label for example in knowledge.memory.examples}:
        raise NotFoundError(f"The model has no label {min(missing)!r}. List its versions' labels.")
    return knowledge.memory.mask(lambda example: example.label in wanted)

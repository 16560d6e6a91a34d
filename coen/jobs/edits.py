"""Changing what a model has learnt, without the images."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from coen.data.labels import check_labels, check_not_misspelt, normalised
from coen.errors import ConflictError, NotFoundError
from coen.jobs.spec import Edit
from coen.learning.state import ModelState, StoredState
from coen.store.examples import Example
from coen.store.records import Lineage, Manifest
from coen.store.versions import Versions
from coen.wording import some
from coen_schema.report import TEACHING


def edited(state: ModelState, edit: Edit, versions: Versions, lineage: Lineage) -> ModelState:
    """Returns the state after `edit`. `lineage` is that of `state`."""
    for task in edit.drop_tasks:
        state = _drop_task(state, versions.find_task(task).task, versions, lineage)
    for task in edit.apply_tasks:
        state = _apply_task(state, versions.find_task(task).version, versions, lineage)
    if edit.drop_images:
        unwanted = find_images(state.bank.examples, edit.drop_images)
        state = state.without(state.bank.among(unwanted))
    if edit.drop_labels:
        state = state.without(_with_labels(state, edit.drop_labels))
    if edit.relabel:
        state = _relabel(state, edit.relabel, edit.new_label)
    if edit.rename:
        state = _rename(state, edit.rename, merge=False)
    if edit.merge:
        state = _rename(state, edit.merge, merge=True)
    if not len(state.bank):
        raise ConflictError("That would leave the model no image. Delete the model instead.")
    check_labels(example.label for example in state.bank.examples)
    return state


def find_images(examples: Sequence[Example], names: Collection[str]) -> list[Example]:
    """Returns the one image that each name means, and refuses an ambiguous name."""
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


def _drop_task(state: ModelState, task: str, versions: Versions, lineage: Lineage) -> ModelState:
    brought = state.bank.mask(lambda example: example.task == task)
    if not brought.any():
        raise ConflictError(f"The active version holds no image of the task {task}.")
    rest = state.without(brought)
    # Images that the task only moved or confirmed go back to what they were in an earlier task.
    try:
        manifest = versions.version(versions.find_task(task).version)
        if not ((manifest.report.relabelled or manifest.report.already_held) and manifest.parent):
            return rest
        earlier = _as_named_now(versions, versions.version(manifest.parent), state, lineage)
    except NotFoundError:
        return rest  # What they were before has been pruned or purged.
    moved = earlier.bank.among(state.bank[brought].examples)
    # A label or a task that has been dropped since does not come back.
    others, now = earlier.bank[~moved].examples, rest.bank.examples
    labels = {x.label for x in others} - {x.label for x in now}
    tasks = {x.task for x in others} - {x.task for x in now}
    is_wanted = earlier.bank.mask(lambda x: x.label not in labels and x.task not in tasks)
    return rest.adopting(earlier, moved & is_wanted) if (moved & is_wanted).any() else rest


def _as_named_now(
    versions: Versions, manifest: Manifest, now: ModelState, lineage: Lineage
) -> ModelState:
    """Returns another version's state, with the names that its labels have in `now`."""
    state = StoredState.from_files(versions.files(manifest)).state
    names = lineage.names_for(manifest.labels, manifest, now.bank.numbered_labels[0])
    examples = [example._replace(label=names[example.label]) for example in state.bank.examples]
    return replace(state, bank=replace(state.bank, examples=examples))


def _apply_task(
    state: ModelState, version: int, versions: Versions, lineage: Lineage
) -> ModelState:
    manifest = versions.version(version)
    if manifest.recipe != versions.version(None).recipe:
        raise ConflictError(f"Version {version} has another recipe, {manifest.recipe!r}.")
    source = _as_named_now(versions, manifest, state, lineage)
    brought = source.bank.mask(lambda example: example.task == manifest.task)
    if manifest.report.kind not in TEACHING or not brought.any():
        raise ConflictError(f"The task that made version {version} brought no images to apply.")
    held = {(example.sha256, example.label) for example in state.bank.examples}
    is_new = source.bank.mask(lambda example: (example.sha256, example.label) not in held)
    is_confirmed = source.bank.among(state.bank[state.bank.overridden].examples)
    missing_images = brought & (is_new | (source.bank.overridden & ~is_confirmed))
    if not missing_images.any():
        raise ConflictError(f"The active version already holds the task of version {version}.")
    state = state.adopting(source, missing_images)
    if manifest.report.replace:
        names = lineage.names_for(manifest.report.labels, manifest, state.bank.numbered_labels[0])
        labels = set(names.values())
        state = state.replacing([x for x in source.bank.examples if x.label in labels])
    return state


def _relabel(state: ModelState, labels: Mapping[str, str], may_be_new: bool) -> ModelState:
    for label in set(labels.values()) if not may_be_new else ():
        check_not_misspelt(normalised(label), state.bank.numbered_labels[0])
    images = find_images(state.bank.examples, labels)
    new_label = dict(zip(images, map(normalised, labels.values()), strict=True))
    moved = state.bank[state.bank.among(images)]
    examples = [example._replace(label=new_label[example]) for example in moved.examples]
    return state.adding(replace(moved, examples=examples), {}).with_overrides(examples)


def _rename(state: ModelState, names: Mapping[str, str], merge: bool) -> ModelState:
    names = {normalised(old): normalised(new) for old, new in names.items()}
    bank = state.bank
    renamed = _with_labels(state, names)
    staying = {example.label for example in bank[~renamed].examples}
    for old, new in names.items():
        if merge and new not in staying:
            raise NotFoundError(f"There is no other label {new!r} for {old!r} to join. Rename it.")
        if not merge and (new in staying or list(names.values()).count(new) > 1):
            raise ConflictError(f"{new!r} would name two labels. To make them one, merge them.")
    examples = [x._replace(label=names.get(x.label, x.label)) for x in bank.examples]
    state = replace(state, bank=replace(bank, examples=examples))
    # Merged images may be near-duplicates of their new label's, so they are grouped afresh.
    return state.adding(state.bank[renamed], {}) if merge else state


def _with_labels(state: ModelState, labels: Collection[str]) -> Tensor:
    wanted = set(map(normalised, labels))
    if missing := wanted - {example.label for example in state.bank.examples}:
        raise NotFoundError(f"The model has no label {min(missing)!r}. List its versions' labels.")
    return state.bank.mask(lambda example: example.label in wanted)

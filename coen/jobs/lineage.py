"""What an edit does to test and queued images: they follow renames, and go with what is dropped."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from coen.data.labels import normalised
from coen.jobs.edits import find_images
from coen.jobs.spec import Edit
from coen.store.examples import Example
from coen.store.records import Lineage, Rename
from coen.testset.store import KeptImage
from coen_schema.review import ReviewItem


def renamed_labels(edit: Edit) -> dict[str, str]:
    """Returns the last name of each label that the edit renames or merges."""
    renames, merges = (
        {normalised(old): normalised(new) for old, new in names.items()}
        for names in (edit.rename, edit.merge)
    )
    return merges | {old: merges.get(new, new) for old, new in renames.items()}


def split_drops(
    edit: Edit, taught: Sequence[Example], tests: Mapping[KeptImage, str]
) -> tuple[Edit, set[str]]:
    """Returns the edit less what only the test set has, and the test images' ids that it drops."""
    if not (tests and (edit.drop_images or edit.drop_labels or edit.drop_tasks)):
        return edit, set()
    hashes, labels = {x.sha256 for x in taught}, {x.label for x in taught}
    untaught = [Example(x.name, x.sha256, label, x.task) for x, label in tests.items()]
    everything = [*taught, *(x for x in untaught if x.sha256 not in hashes)]
    found = find_images(everything, edit.drop_images) if edit.drop_images else []
    named = {x.sha256 for x in found}
    unwanted = set(map(normalised, edit.drop_labels))
    dropped = {
        image.id
        for image, label in tests.items()
        if image.sha256 in named or label in unwanted or image.task in edit.drop_tasks
    }
    test_tasks = {image.task for image in tests}
    rest = {
        "drop_images": sorted(named & hashes),
        "drop_labels": sorted(unwanted - (set(tests.values()) - labels)),
        "drop_tasks": [task for task in edit.drop_tasks if task not in test_tasks],
    }
    return edit.model_copy(update=rest), dropped


def split_queued(edit: Edit, queued: Sequence[ReviewItem]) -> tuple[Edit, set[str]]:
    """Returns the edit less the review queue's ids, and the ids of that queue that it drops."""
    unwanted, named = set(map(normalised, edit.drop_labels)), set(edit.drop_images)
    dropped = {x.id for x in queued if x.id in named or (x.proposed or x.label) in unwanted}
    rest = [name for name in edit.drop_images if name not in dropped]
    return edit.model_copy(update={"drop_images": rest}), dropped


def descended(parent: Lineage, renamed: dict[str, str], dropped: set[str]) -> Lineage:
    rename = [Rename(time=datetime.now(UTC), names=renamed)] if renamed else []
    return Lineage(
        renames=parent.renames + rename, dropped_tests=sorted({*parent.dropped_tests, *dropped})
    )

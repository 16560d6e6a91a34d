"""Which images are in the split that is wanted."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from coen.data.files import File
from coen.data.labelling.label_file import Listing
from coen.data.labelling.splits import MissingSplitError, Part, Place, Split
from coen.errors import InvalidInputError
from coen.wording import count, some
from coen_schema.reading import Skipped


def parts_of(
    places: Mapping[File, Place], listings: list[Listing], wanted: Split | None
) -> dict[File, Part | None]:
    """Returns each image's split. A file that lists it has more say than its folder.

    With `wanted`, a listing was chosen. Unless it has splits, its images are the wanted ones.
    """
    parts = {image: place.part for image, place in places.items()}
    listed: dict[File, set[Part | None]] = defaultdict(set)
    for row in (row for listing in listings for row in listing.rows):
        if row.image:
            listed[row.image].add(row.part)
    if wanted and not any(map(any, listed.values())) and len({parts[x] for x in listed}) == 1:
        return {image: wanted if image in listed else "unlisted" for image in parts}
    tested = [own for own in listed.values() if "test" in own]
    if 10 * sum("train" in own for own in tested) > len(tested):
        raise InvalidInputError(
            f"{some([x.name for x in listings])} list the same images for training and for "
            "testing, as folds do. Choose one with `--labels-file`."
        )
    return parts | {
        image: "train" if "train" in own else min(filter(None, own))
        for image, own in listed.items()
        if any(own)
    }


def select(
    parts: Mapping[File, Part | None], has_label: Collection[File], split: Split
) -> tuple[set[Part | None], list[str]]:
    """Returns the splits that are read, and a note on the rest."""
    counts, labelled = Counter(parts.values()), {parts[image] for image in has_label}
    chosen: set[Part | None] = {None, "train"}
    if split == "test" and counts.keys() - {None, "other"}:
        chosen = {"test" if "test" in labelled else "validation"}
    if labelled and not labelled & chosen:
        raise MissingSplitError(
            f"The input has splits, but no {split} image has a label. To use another split, give "
            "its folder alone, or its label file as `--labels-file`. `--level` takes the "
            "labels from folders."
        )
    rest = [
        f"{count(n, f'{x or "unassigned"} image')}"
        for x, n in counts.items()
        if x not in chosen | {"other"}
    ]
    return chosen, [f"Left out: {', '.join(rest)}."] * bool(rest)


def skipped_beside(parts: Mapping[File, Part | None]) -> list[Skipped]:
    found = Counter(x.name.rpartition("/")[0] for x, part in parts.items() if part == "other")
    reason = "The folder lies beside the data, and is neither a label nor a split"
    return [Skipped(name=x, reason=f"{reason}: {count(n, 'image')}.") for x, n in found.items()]

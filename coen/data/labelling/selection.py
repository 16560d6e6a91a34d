"""Which images are in the split that is wanted."""

from collections import Counter
from collections.abc import Collection, Mapping

from coen.data.files import File
from coen.data.labelling.label_file import Listing
from coen.data.labelling.splits import MissingSplitError, Part, Place, Split
from coen.wording import count
from coen_schema.reading import Skipped


def parts_of(places: Mapping[File, Place], listings: list[Listing]) -> dict[File, Part | None]:
    """Returns each image's split. A file that lists it has more say than its folder."""
    listed: dict[File, Part | None] = {}
    for listing in listings:
        for row in listing.rows:
            if row.image and row.part and listed.get(row.image) != "train":
                listed[row.image] = row.part
    return {image: place.part for image, place in places.items()} | listed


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
            "its folder alone, or its label file as `--labels-file`."
        )
    rest = [
        f"{count(n, f'{x or "unassigned"} image')}"
        for x, n in counts.items()
        if x not in chosen | {"other"}
    ]
    return chosen, [f"Of the splits, these are left out: {', '.join(rest)}."] * bool(rest)


def skipped_beside(parts: Mapping[File, Part | None]) -> list[Skipped]:
    found = Counter(x.name.rpartition("/")[0] for x, part in parts.items() if part == "other")
    reason = "The folder lies beside the data, and is neither a label nor a split"
    return [Skipped(name=x, reason=f"{reason}: {count(n, 'image')}.") for x, n in found.items()]

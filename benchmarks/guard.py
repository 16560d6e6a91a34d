"""How often the guard holds a good task, and lets a spoilt one through. It reads only train/."""

import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import typer

from benchmarks.harness import Labelled, read_split
from benchmarks.in_process import CachingBackbone, find_domains, new_model, teach
from coen.defaults import DEFAULT_BACKBONE

SIZES = (5, 12, 30)
"""Images a label, in the first task and in the one that is judged."""

type ByLabel = dict[str, list[Labelled]]
type Tasks = Iterator[tuple[str, list[Labelled]]]


def named(label: str, images: list[Labelled]) -> list[Labelled]:
    return [Labelled(label, image.data) for image in images]


def good_tasks(more: ByLabel, new: ByLabel) -> Tasks:
    yield "New labels", [x for own in new.values() for x in own]
    yield "New labels, one photo each", [own[0] for own in new.values()]
    yield "One new label", next(iter(new.values()))
    yield "More photos", (photos := [x for own in more.values() for x in own])
    yield "More photos of one label", next(iter(more.values()))
    labels = [x.label for x in photos]
    labels[::20] = [labels[n - len(labels) // 2] for n in range(0, len(labels), 20)]
    yield (
        "More photos, one in twenty wrong",
        [Labelled(label, x.data) for label, x in zip(labels, photos, strict=True)],
    )


def spoilt_tasks(first: ByLabel, more: ByLabel, generator: random.Random) -> Tasks:
    a, b, *_ = labels = list(more)
    yield "Two labels swapped", named(a, more[b]) + named(b, more[a])
    photos = [x for own in more.values() for x in own]
    yield "Labels shuffled", [Labelled(generator.choice(labels), x.data) for x in photos]
    yield "One label's photos under a new name", named("other", more[a])
    copies = (named(f"other {n}", more[label]) for n, label in enumerate(labels[::2]))
    yield "Half the labels' photos under new names", [x for own in copies for x in own]
    yield "A label's very images under a new name", named("other", first[a])


def verdicts(
    backbone: CachingBackbone, train: list[Labelled], size: int, seed: int
) -> Iterator[tuple[str, bool]]:
    """Half the labels are taught first. Each task is then tried on that version."""
    generator, by_label = random.Random(seed), defaultdict(list)
    for image in generator.sample(train, len(train)):
        by_label[image.label].append(image)
    labels = [label for label, own in by_label.items() if len(own) >= 2 * size]
    old, late = labels[::2], labels[1::2]
    if len(old) < 2:
        return
    first, new = ({x: by_label[x][:size] for x in some} for some in (old, late))
    more = {label: by_label[label][size : 2 * size] for label in old}
    with new_model(backbone) as model:
        # Else each task would train a prompt for ToP, and the run would take hours.
        recipe = model.runtime.recipe("coen")
        recipe.settings = recipe.settings.changed({"pool": "one-prompt"})
        teach(model, [x for own in first.values() for x in own])
        kinds = ("Good", good_tasks(more, new)), ("Spoilt", spoilt_tasks(first, more, generator))
        for kind, tasks in kinds:
            for name, images in tasks:
                yield f"{kind}: {name}", not teach(model, images).activated
                model.rollback(1)


def main(data: Path, backbone: str = DEFAULT_BACKBONE, seeds: int = 2) -> None:
    """DATA holds an archive for each domain. It prints how many tasks were held."""
    vit = CachingBackbone(backbone)
    held: dict[str, dict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for archive in find_domains(data).values():
        vit.tokens, train = {}, read_split(archive, "train")
        for size in SIZES:
            for seed in range(seeds):
                for name, is_held in verdicts(vit, train, size, seed):
                    held[name][size].append(is_held)
                    held[f"All {name.partition(':')[0].lower()} tasks"][size].append(is_held)
    print(f"| Held | {' | '.join(f'{size} a label' for size in SIZES)} |")
    for name, sizes in sorted(held.items()):
        print(f"| {name} |", *(f"{sum(own)} of {len(own)} |" for own in sizes.values()))


if __name__ == "__main__":
    typer.run(main)

"""Large models made of random embeddings, since reading that many real images would take hours."""

import hashlib

import torch

from coen import Model
from coen.knowledge import UNPROMPTED, Knowledge
from coen.memory import Example, Memory
from coen.store.records import Draft
from coen.study import Candidate


def inflate(model: Model, images: int, labels: int, entries: int = 0) -> None:
    """Adds a version with that many more images, labels and prompted entries."""
    parent = model.store.version(None)
    before, task = Knowledge.from_files(model.store.files(parent)), f"random{parent.version}"
    generator, reader = torch.Generator().manual_seed(parent.version), model.runtime.backbone.reader
    targets = torch.arange(images) % labels
    points = torch.randn(labels, reader.width, generator=generator)[targets]
    points += torch.randn(points.shape, generator=generator)
    examples = [
        Example(name, hashlib.sha256(name.encode()).hexdigest(), f"{task} {target}", task)
        for number, target in enumerate(targets.tolist())
        for name in [f"{task}/{number}.jpg"]
    ]
    first = max(before.prompts, default=UNPROMPTED) + 1
    prompts = {first + n: reader.fresh_prompt(10, generator) for n in range(entries)}
    homes = first + targets % entries if entries else torch.full((images,), UNPROMPTED)
    learnt = before.adding(Memory.of(examples, homes, points, points), prompts).settle(before)
    report = parent.report.model_copy(update={"assessment": learnt.assessment})
    names = [label.label for label in learnt.assessment.labels]
    facts = {**dict(parent), "task": task, "labels": names, "report": report}
    model.activate(model.save(Candidate(Draft(**facts), learnt.files, model.store.active())))

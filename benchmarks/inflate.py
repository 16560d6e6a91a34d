"""Large models made of random embeddings, since reading that many real images would take hours."""

import hashlib

import torch

from coen import Model
from coen.backbone.forward import exit_depths
from coen.embeddings.bank import EmbeddingBank
from coen.jobs.job import Candidate
from coen.learning.refit import refit
from coen.learning.state import UNPROMPTED, StoredState
from coen.progress import Progress
from coen.store.examples import Example
from coen.store.records import Draft


def inflate(model: Model, images: int, labels: int, entries: int = 0) -> None:
    """Adds a version with that many more images, labels and prompted entries."""
    parent = model.store.version(None)
    before, task = StoredState.from_files(model.store.files(parent)), f"random{parent.version}"
    generator, prompt_encoder = (
        torch.Generator().manual_seed(parent.version),
        model.runtime.backbone.prompt_encoder,
    )
    targets = torch.arange(images) % labels
    points = torch.randn(labels, prompt_encoder.width, generator=generator)[targets]
    points += torch.randn(points.shape, generator=generator)
    examples = [
        Example(name, hashlib.sha256(name.encode()).hexdigest(), f"{task} {target}", task)
        for number, target in enumerate(targets.tolist())
        for name in [f"{task}/{number}.jpg"]
    ]
    first = max(before.state.prompts, default=UNPROMPTED) + 1
    prompts = {first + n: prompt_encoder.fresh_prompt(10, generator) for n in range(entries)}
    homes = first + targets % entries if entries else torch.full((images,), UNPROMPTED)
    summaries = points[:, None].expand(-1, len(exit_depths(model.runtime.backbone.vit)), -1)
    added = EmbeddingBank.of(examples, homes, points, points, summaries)
    after = before.state.adding(added, prompts)
    learnt = refit(after, before, Progress())
    report = parent.report.model_copy(update={"assessment": learnt.assessment})
    names = [label.label for label in learnt.assessment.labels]
    facts = {**dict(parent), "task": task, "labels": names, "report": report}
    model.activate(model.save(Candidate(Draft(**facts), learnt.files, model.store.active())))
